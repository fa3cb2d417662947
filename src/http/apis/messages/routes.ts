// The routes of Anthropic's Messages API.
import { HttpRouter } from "@effect/platform";
import { Effect, type Scope } from "effect";
import { settingsFor } from "../../../domain/config/tenants.ts";
import type { GatewayError } from "../../../domain/errors.ts";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import { Config } from "../../../services/config.ts";
import { authenticate } from "../../transport/auth.ts";
import { jsonResponse, slowJsonResponse } from "../../transport/json.ts";
import { RequestId } from "../../transport/observe.ts";
import { readJsonBody } from "../../transport/request.ts";
import { sseFrame, sseResponse } from "../../transport/sse.ts";
import { errorBody, errorEventForClaudeCode, inOwnFields } from "./errors.ts";
import { MessageBuilder, type MessageEvent } from "./message.ts";
import { translateRequest, type Translation } from "./request.ts";
import { MessageWriter, type View } from "./writer.ts";

/**
 * A stream's headers wait this long for the model, so that a refusal can be an HTTP status. A
 * server may take much longer to read a prompt, and proxies often give up after a minute.
 */
const HEADERS_DEADLINE = "30 seconds";

const readRequest = Effect.fnUntraced(function* (onlyCounts: boolean) {
  const caller = yield* authenticate;
  const { builtinTools } = settingsFor(caller.tenant)(yield* Config);
  const canSearch = builtinTools.web_search !== undefined;
  return yield* translateRequest(yield* readJsonBody, { caller, canSearch, onlyCounts });
});

type Send = (events: ReadonlyArray<MessageEvent>) => Effect.Effect<void>;

/** Runs a request, and passes on its message's events. It fails if the response does. */
type Run = (
  send: Send,
  whileWaiting?: Effect.Effect<void>,
) => Effect.Effect<void, GatewayError, Scope.Scope>;

const makeRun = ({ body, caller, origins }: Translation, writer: MessageWriter) =>
  Effect.map(
    Gateway,
    (gateway): Run => (send, whileWaiting) =>
      gateway.open(body, caller, { whileWaiting }).pipe(
        Effect.tap(({ forEachBatch }) => forEachBatch((batch) => send(writer.read(batch)))),
        Effect.flatMap(({ failure }) => writer.hasFailed ? failure : Effect.void),
        Effect.mapError(inOwnFields(origins)),
      ),
  );

const framesOf = (events: ReadonlyArray<MessageEvent>) => events.map(sseFrame).join("");

const streamingMessage = (run: Run, writer: MessageWriter, view: View, requestId: string) =>
  sseResponse(
    (write) => {
      let hasWritten = false;
      // A write of nothing would put off the keepalive, while the model reasons unseen.
      const send: Send = (events) => {
        if (events.length === 0) return Effect.void;
        hasWritten = true;
        return write(framesOf(events), events.at(-1)?.type === "message_stop");
      };
      const begin = Effect.suspend(() => hasWritten ? Effect.void : send(writer.keepalive()));
      return Effect.zipRight(Effect.fork(Effect.delay(begin, HEADERS_DEADLINE)), run(send, begin));
    },
    {
      keepalive: () => framesOf(writer.keepalive()),
      error: (error) =>
        sseFrame((view.forClaudeCode ? errorEventForClaudeCode : errorBody)(error, requestId)),
      done: "",
    },
  );

const blockingMessage = (run: Run, writer: MessageWriter, requestId: string) => {
  const builder = new MessageBuilder();
  const read: Send = (events) => Effect.sync(() => events.forEach((event) => builder.read(event)));
  return slowJsonResponse(
    Effect.map(run(read), () => ({ ...builder.message, model: writer.model })),
    {
      errorBody: (error) => errorBody(error, requestId),
    },
  );
};

const createMessage = Effect.gen(function* () {
  const translation = yield* readRequest(false);
  const writer = new MessageWriter(translation.view);
  const run = yield* makeRun(translation, writer);
  const requestId = yield* RequestId;
  return yield* translation.body.stream === true
    ? streamingMessage(run, writer, translation.view, requestId)
    : blockingMessage(run, writer, requestId);
});

const countTokens = Effect.gen(function* () {
  const { body, caller, origins } = yield* readRequest(true);
  const counted = (yield* Gateway).countTokens(body, caller);
  return jsonResponse({ input_tokens: yield* Effect.mapError(counted, inOwnFields(origins)) });
});

export const messagesApi = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/messages", createMessage),
  HttpRouter.post("/v1/messages/count_tokens", countTokens),
);
