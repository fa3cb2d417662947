// Ollama drops the oldest messages of a prompt that is too long, and neither of its OpenAI routes
// can forbid that. Its own route can render a prompt without running the model. So a long prompt is
// rendered first, behind a marker that is the first thing to be dropped.
import { Clock, Effect } from "effect";
import { contextTokens, toolTokens } from "../../../domain/conversation/tokens.ts";
import { isOverflow, type UpstreamError } from "../../../domain/errors.ts";
import type { Halt } from "../../../domain/halt.ts";
import { asObject, asString, type JsonObject, parseJson } from "../../../domain/json.ts";
import { sentSize } from "../../../domain/media/placeholder.ts";
import { type OllamaChat, toOllamaChat } from "../../../domain/protocols/ollama.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";
import { type Expiring, expiring, makeTenantMap, unexpired } from "../cache.ts";
import type { Catalog } from "../catalog.ts";
import type { Endpoint } from "../endpoint.ts";
import type { TenantCall } from "../adaptation/profiles.ts";
import { unlessQuoted } from "../adaptation/quoted_text.ts";
import { readText } from "../transport.ts";
import { SMALLEST_WINDOW, truncationError } from "./truncation.ts";
import type { ModelUse } from "./estimator.ts";

const MARKER = "sluice-start-of-prompt";

/** A whole turn, since some templates demand that roles alternate. */
const MARKED_TURN = [{ role: "user", content: MARKER }, { role: "assistant", content: "OK." }];

/** These run on Ollama's own servers, which refuse what does not fit. */
const CLOUD_MODEL = /[:-]cloud$/;

/** A shorter prompt fits any window, so it need not wait to learn what kind of server this is. */
const SHORT_PROMPT_TOKENS = 128;

const MAX_RENDERED_BYTES = 64 * 2 ** 20;
const NO_SUCH_ROUTE = [401, 403, 404, 405, 501];
const UNSUPPORTED_TTL = "10 minutes";

export interface OllamaCheck {
  /** Makes a call's endpoint fail with an overflow where Ollama would truncate the prompt. */
  readonly checkPrompts: (endpoint: Endpoint, call: TenantCall) => Endpoint;
  /** Whether a tenant's last long prompt for a model could be checked. */
  readonly isChecked: (use: ModelUse) => boolean;
}

/** What an error in rendering a prompt shows of it. */
const fitAfter = Effect.fnUntraced(function* (error: UpstreamError, request: ModelRequest) {
  if (isOverflow(error) && error.status !== 413) {
    const { overflow } = yield* unlessQuoted(error, request);
    if (!overflow?.mayBeQuote) return "truncated";
  }
  // Any other error will meet the call itself too, which is checked again if it is sent again.
  return NO_SUCH_ROUTE.includes(error.status) ? "unsupported" : "refused";
});

export const makeOllamaCheck = (catalog: Catalog): OllamaCheck => {
  /**
   * For each model, whether Ollama renders its prompts. A release or a proxy may lack the route. It
   * is kept for each tenant, since a proxy may also forbid one prompt for what it says.
   */
  const renders = makeTenantMap<Expiring<boolean>>();

  const render = (endpoint: Endpoint, chat: OllamaChat, truncate: boolean, halt?: Halt) =>
    endpoint.send("../api/chat", {
      ...chat,
      truncate,
      stream: false,
      _debug_render_only: true,
      // A release that does not know the field above would write a whole answer.
      options: { num_predict: 1 },
    }, { halt }).pipe(
      Effect.flatMap((body) => readText(body, MAX_RENDERED_BYTES)),
      Effect.map((text) => asObject(asObject(parseJson(text))._debug_info).rendered_template),
      Effect.map(asString),
      Effect.scoped,
    );

  const fitOf = Effect.fnUntraced(
    function* (endpoint: Endpoint, { messages, ...chat }: OllamaChat, halt?: Halt) {
      const start = messages[0]?.role === "system" ? 1 : 0;
      const marked = { ...chat, messages: messages.toSpliced(start, 0, ...MARKED_TURN) };
      const kept = yield* render(endpoint, marked, true, halt);
      if (kept.includes(MARKER)) return "fits";
      // Some templates never show earlier turns.
      const whole = kept && (yield* render(endpoint, marked, false, halt));
      return whole.includes(MARKER) ? "truncated" : "unsupported";
    },
  );

  const check = Effect.fnUntraced(
    function* (endpoint: Endpoint, { tenant, request }: TenantCall, body: JsonObject, halt?: Halt) {
      const model = asString(body.model);
      const now = yield* Clock.currentTimeMillis;
      if (CLOUD_MODEL.test(model) || unexpired(renders.get(tenant, model), now) === false) return;
      const chat = toOllamaChat(body);
      // No token is less than a byte. The loaded window may be another client's, and larger than ours.
      const { window = Infinity } = yield* catalog.published(model);
      if (sentSize(JSON.stringify(chat)) < Math.min(window, SMALLEST_WINDOW)) return;

      const fit = yield* Effect.catchTag(
        fitOf(endpoint, chat, halt),
        "UpstreamError",
        (error) => fitAfter(error, request),
      );
      if (fit === "refused") return;
      renders.set(tenant, model, expiring(fit !== "unsupported", UNSUPPORTED_TTL, now));
      if (fit !== "truncated") return;
      // Rendering has loaded the model, so its window is known now.
      return yield* truncationError(endpoint.name, yield* catalog.published(model, 0));
    },
  );

  const sendFor = (endpoint: Endpoint, call: TenantCall): Endpoint["send"] => (...request) =>
    Effect.flatMap(catalog.vendor, (vendor) => {
      const [, body, { halt } = {}] = request;
      const sent = Effect.suspend(() => endpoint.send(...request));
      return vendor === "ollama" && body
        ? Effect.zipRight(check(endpoint, call, body, halt), sent)
        : sent;
    });

  return {
    checkPrompts: (endpoint, call) =>
      contextTokens(call.request.context) + toolTokens(call.request) < SHORT_PROMPT_TOKENS
        ? endpoint
        : { ...endpoint, send: sendFor(endpoint, call) },
    isChecked: ({ tenant, route }) => renders.get(tenant, route.model)?.value === true,
  };
};
