// Asks one model for one tool call, through a gateway of its own, and says how that went.
import { Array, Effect, Either } from "effect";
import type { WrittenConfig } from "../../domain/config/schema.ts";
import { type GatewayError, toHttpError } from "../../domain/errors.ts";
import { asArray, asObject, asString, isObject, parseJson } from "../../domain/json.ts";
import type { ResponseRequest } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { quote } from "../../domain/text.ts";
import type { Workaround } from "../../domain/workarounds.ts";
import { type CheckResult, fail, ok, skip, warn } from "../../pipeline/check/result.ts";
import { Gateway } from "../../pipeline/gateway/mod.ts";
import type { AfterExecute } from "../../pipeline/respond.ts";
import { redirectLogs } from "../logging.ts";
import { adviceFor, adviceForRefusal, adviceForRepair, saysNotForChat } from "./advice.ts";

/** Leaves a reasoning model room to think first. */
const MAX_OUTPUT_TOKENS = 2048;

/** It is the client's tool, so nothing runs it. */
const TOOL = {
  type: "function",
  name: "get_time",
  description: "Gives the time in a city, or the local time if no city is named.",
  parameters: { type: "object", properties: { city: { type: "string" } } },
};

interface ModelOnServer {
  /** The server's own name for the model. */
  readonly model: string;
  /** The name of its upstream in the config. */
  readonly upstream: string;
  /** The address of the one replica to ask. */
  readonly url: string;
  /** The kind of server. */
  readonly vendor: string;
}

/** It fails if no call came, and warns of a repair that the server's set-up could spare. */
export const checkToolCall = Effect.fnUntraced(function* (
  target: ModelOnServer,
  config: WrittenConfig,
): Effect.fn.Return<CheckResult> {
  let workarounds: ReadonlyArray<Workaround> = [];
  const afterExecute: AfterExecute = (events, { job }) => {
    workarounds = job.workarounds.all;
    return events;
  };
  // No tool_choice forces the call: most clients send none, and servers parse forced calls apart.
  const request = {
    model: target.model,
    input: `What time is it in Oslo? Call ${TOOL.name} to find out.`,
    tools: [TOOL],
    max_output_tokens: MAX_OUTPUT_TOKENS,
    store: false,
  };
  const gateway = Gateway.layer(onlyUpstream(target, config), { afterExecute });
  return yield* Effect.matchEffect(Gateway.create(request), {
    onSuccess: (response) => Effect.succeed(describeAnswer(response, workarounds, target)),
    onFailure: (error) => describeError(error, request, target),
  }).pipe(Effect.provide(gateway), Effect.orDie, redirectLogs(() => undefined));
});

/** Leaves out the MCP servers and the store, and whatever would send the request elsewhere. */
const onlyUpstream = (
  { upstream, url }: ModelOnServer,
  { upstreams, limits, proxy }: WrittenConfig,
): WrittenConfig => {
  const own = upstreams?.[upstream];
  const routing = { url, models: ["*"], aliases: {}, tenants: undefined, fallback: undefined };
  return {
    upstreams: own && { [upstream]: { ...own, ...routing } },
    limits: { ...limits, rounds: 1 },
    proxy,
  };
};

const describeAnswer = (
  { output, incomplete_details }: ResponseObject,
  workarounds: ReadonlyArray<Workaround>,
  { vendor }: ModelOnServer,
): CheckResult => {
  const items = output.map(asObject);
  const needed = Array.dedupeWith(workarounds, (a, b) => a.name === b.name);
  const withDetails = (summary: string) =>
    [summary, ...needed.map(({ name, description }) => `${name}: ${description}`)].join("\n");
  const advice = needed.flatMap(({ name }) => adviceForRepair(name, vendor));
  const joined = (lines: ReadonlyArray<string>) => Array.dedupe(lines).join("\n");

  const call = items.find(({ type, name }) => type === "function_call" && name === TOOL.name);
  if (call?.status === "completed" && isObject(parseJson(asString(call.arguments)))) {
    if (advice.length > 0) {
      return warn(withDetails("It called the tool, but its output needed repair."), joined(advice));
    }
    return ok(withDetails(`It called the tool${needed.length > 0 ? ", with Sluice's help" : ""}.`));
  }
  if (incomplete_details?.reason === "max_output_tokens") {
    return fail(
      withDetails(`It made no call within the limit of ${MAX_OUTPUT_TOKENS} tokens.`),
      "A model that reasons at length may still work. Try it with sluice run.",
    );
  }
  const said = items.filter(({ type }) => type === "message")
    .flatMap(({ content }) => asArray(content)).map((part) => asString(asObject(part).text));
  const summary = call
    ? `Its call has no usable arguments: ${quote(asString(call.arguments))}`
    : `It made no call, and said ${said.length > 0 ? quote(said.join("")) : "nothing"}.`;
  return fail(withDetails(summary), joined([adviceFor("tools", vendor), ...advice]));
};

/** Statuses that the tools cannot have caused. */
const ADVICE_BY_STATUS: Readonly<Record<number, string>> = {
  401: "Set the upstream's apiKey to a key that may use this model.",
  402: "Add credit to the account of the upstream's apiKey.",
  403: "Set the upstream's apiKey to a key that may use this model.",
  429: "Try again later, or raise the quota of the upstream's apiKey.",
};

const describeError = Effect.fnUntraced(function* (
  error: GatewayError,
  request: ResponseRequest,
  { vendor }: ModelOnServer,
) {
  const { message } = error;
  if (saysNotForChat(message)) return skip(`It is not a chat model.\n${message}`);
  const advice = ADVICE_BY_STATUS[toHttpError(error).status] ?? adviceForRefusal(message);
  if (advice !== undefined) return fail(message, advice);

  // The words are unknown, so only a request without the tool can show whether that is the cause.
  const plain = { ...request, input: "Say hello.", tools: [], max_output_tokens: 16 };
  return Either.isRight(yield* Effect.either(Gateway.create(plain)))
    ? fail(`It answers, but not when it is offered a tool.\n${message}`, adviceFor("tools", vendor))
    : fail(message, "It fails without tools too. Check the model's name, and the server's log.");
});
