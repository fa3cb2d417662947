import { asArray, asObject, asString, isObject, type JsonObject } from "../../json.ts";
import type { Usage } from "../../responses/usage.ts";
import type { ItemWriter } from "../decode.ts";
import { isErrorPayload, readUpstreamError } from "../errors.ts";
import type { Outcome } from "../events.ts";
import { readLogprobs, readUsage } from "../fields.ts";
import { COMPLETED, type Decoder, OUT_OF_TOKENS } from "../protocol.ts";
import { ChatProse } from "./prose.ts";
import { ChatCalls } from "./tool_calls.ts";

/** Any other finish reason means that the model was done. */
const FINISH_REASONS: ReadonlyMap<string, Outcome> = new Map<string, Outcome>([
  ["length", OUT_OF_TOKENS],
  ["model_length", OUT_OF_TOKENS],
  ["max_tokens", OUT_OF_TOKENS],
  ["content_filter", { _tag: "Incomplete", reason: "content_filter" }],
  ...["error", "abort"].map((reason): [string, Outcome] => [reason, {
    _tag: "Failed",
    error: readUpstreamError(`The upstream stopped with the finish reason '${reason}'.`),
  }]),
]);

/** Chat Completions, which has no items: they are inferred from the kind of each delta. */
export const chatDialect = (writer: ItemWriter, issuer: string): Decoder => {
  const prose = new ChatProse(writer, issuer);
  const calls = new ChatCalls(writer);
  let finish: Outcome | undefined;
  let usage: Usage | undefined;
  let sawChoice = false;
  let sawFinalUsage = false;

  const readDelta = (delta: JsonObject, logprobs: unknown) => {
    prose.read(delta, isObject(logprobs) ? readLogprobs(logprobs.content) : undefined);
    const toolCalls = asArray(delta.tool_calls);
    if (toolCalls.length > 0) prose.close();
    for (const call of toolCalls) calls.read(asObject(call));
  };

  const read: Decoder["read"] = (chunk, eventName) => {
    usage = readUsage(chunk.usage ?? asObject(chunk.x_groq).usage) ?? usage;
    const choices = asArray(chunk.choices);
    // A forwarded `n` brings more choices. A response has room for one.
    const choice = choices.find((one): one is JsonObject => isObject(one) && !one.index);
    if (choice) {
      sawChoice = true;
      readDelta(asObject(choice.delta ?? choice.message), choice.logprobs);
      const reason = asString(choice.finish_reason);
      // Some servers follow "length" with "stop".
      if (reason !== "") finish = FINISH_REASONS.get(reason) ?? finish ?? COMPLETED;
    }
    sawFinalUsage = choices.length === 0 && isObject(chunk.usage);
    const isError = eventName === "error" || isErrorPayload(chunk);
    if (!isError && !choice?.error) return undefined;
    return { _tag: "Failed", error: readUpstreamError(isError ? chunk : choice) };
  };

  // Snowflake gives no finish reason. Its word is taken unless a call is left half written.
  const outcomeSoFar = (sawDone: boolean) =>
    finish ??
      (sawChoice && (sawDone || sawFinalUsage) && calls.allWhole() ? COMPLETED : undefined);

  return {
    read,
    readWhole: (body) => read(withNumberedCalls(body)) ?? outcomeSoFar(true),
    outcomeSoFar,
    flush: () => calls.flush(),
    usage: () => usage,
  };
};

/** In a whole message each entry is a call of its own, whatever its id and index say. */
const withNumberedCalls = (body: JsonObject): JsonObject => ({
  ...body,
  choices: asArray(body.choices).map(asObject).map((choice) => {
    const message = asObject(choice.message);
    const calls = asArray(message.tool_calls).map((call, index) => ({ ...asObject(call), index }));
    return { ...choice, delta: { ...message, tool_calls: calls } };
  }),
});
