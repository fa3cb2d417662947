import { asArray, asObject, asObjects, isObject, type JsonObject } from "../../json.ts";
import type { Usage } from "../../responses/usage.ts";
import { readLogprobs } from "../decode.ts";
import { failedWith, isErrorPayload } from "../errors.ts";
import {
  COMPLETED,
  finishReasonOf,
  isSuccess,
  outcomeFor,
  unlessAtLimit,
} from "../finish_reasons.ts";
import type { Decoder, Protocol } from "../protocol.ts";
import { readUsage } from "../usage.ts";
import { ChatContent } from "./content.ts";
import { ChatCalls } from "./tool_calls.ts";

/** Chat Completions, which has no items: they are inferred from the kind of each delta. */
export const makeDecoder: Protocol["makeDecoder"] = (writer, options) => {
  const content = new ChatContent(writer, options);
  const calls = new ChatCalls(writer);
  let reason = "";
  let usage: Usage | undefined;
  let sawChoice = false;
  let sawDelta = false;
  let sawFinalUsage = false;

  const readChoice = (choice: JsonObject) => {
    const { logprobs } = choice;
    const delta = asObject(choice.delta ?? choice.message);
    // MiniMax ends its stream with the whole message again.
    const isRepeat = choice.delta == null && sawDelta && content.isRepeatedIn(delta);
    sawDelta = choice.delta != null;
    if (!isRepeat) {
      content.read(delta, isObject(logprobs) ? readLogprobs(logprobs.content) : undefined);
    }
    const toolCalls = callsIn(delta);
    if (toolCalls.length > 0) content.closeForCall();
    for (const call of toolCalls) calls.read(call);
    // Some servers follow "length" with "stop".
    const given = finishReasonOf(choice);
    if (given !== "" && (reason === "" || isSuccess(reason) || !isSuccess(given))) reason = given;
  };

  const read: Decoder["read"] = (chunk, eventName) => {
    const choices = asArray(chunk.choices);
    // A forwarded `n` brings more choices. A response has room for one.
    const choice = choices.find((one): one is JsonObject => isObject(one) && !one.index);
    // Groq and Moonshot have places of their own for it.
    usage = readUsage(chunk.usage ?? asObject(chunk.x_groq).usage ?? choice?.usage) ?? usage;
    if (choice) {
      sawChoice = true;
      readChoice(choice);
    }
    sawFinalUsage = choices.length === 0 && isObject(chunk.usage);
    if (eventName === "error" || isErrorPayload(chunk)) return failedWith(chunk);
    return choice?.error ? failedWith(choice) : undefined;
  };

  const outcomeSoFar = (sawDone: boolean) => {
    // Snowflake gives no finish reason. Its answer is complete unless a call is half written.
    if (reason === "" && !(sawChoice && (sawDone || sawFinalUsage) && calls.allComplete())) return;
    const hasOutput = writer.drafts.length > 0 || !calls.isEmpty();
    const stated = reason === "" ? COMPLETED : outcomeFor(reason, hasOutput);
    return unlessAtLimit(stated, usage, options.tokenLimit);
  };

  return {
    read,
    readWhole: (body) => read(withNumberedCalls(body)) ?? outcomeSoFar(true),
    outcomeSoFar,
    flush: () => {
      content.flush();
      calls.flush();
    },
    usage: () => usage,
  };
};

/** A delta's pieces of calls. `function_call` is the older form, which has room for one call. */
const callsIn = ({ tool_calls, function_call }: JsonObject): ReadonlyArray<JsonObject> => {
  const calls = isObject(tool_calls) ? [tool_calls] : asObjects(tool_calls);
  const { name, arguments: args } = asObject(function_call);
  return calls.length === 0 && (name || args) ? [{ index: 0, function: function_call }] : calls;
};

/** In a whole message each entry is a call of its own, whatever its id and index say. */
const withNumberedCalls = (body: JsonObject): JsonObject => ({
  ...body,
  choices: asObjects(body.choices).map((choice) => {
    const message = asObject(choice.message);
    const calls = callsIn(message).map((call, index) => ({ ...call, index }));
    return { ...choice, delta: { ...message, tool_calls: calls } };
  }),
});
