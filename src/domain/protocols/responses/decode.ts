import {
  asArray,
  asNumber,
  asObject,
  asObjects,
  asString,
  isObject,
  type JsonObject,
  parseJson,
} from "../../json.ts";
import type { Usage } from "../../responses/usage.ts";
import { readArguments, readLogprobs } from "../decode.ts";
import { failedWith, isErrorPayload } from "../errors.ts";
import type { DeltaKind, Outcome } from "../events.ts";
import {
  COMPLETED,
  isSuccess,
  OUT_OF_TOKENS,
  outcomeFor,
  unlessAtLimit,
} from "../finish_reasons.ts";
import type { Decoder, Protocol } from "../protocol.ts";
import { readUsage } from "../usage.ts";
import { ResponsesItems } from "./items.ts";

/** A pair of `.delta` and `.done` events that stream one kind of text. */
interface TextEvent {
  readonly kind: DeltaKind;
  /** The type of the item that it belongs to. */
  readonly item: string;
  /** The field of its `.done` event that holds the whole text. */
  readonly whole: string;
}

const TEXT_EVENTS: Readonly<Record<string, TextEvent>> = {
  output_text: { kind: "text", item: "message", whole: "text" },
  refusal: { kind: "refusal", item: "message", whole: "refusal" },
  reasoning_text: { kind: "reasoning", item: "reasoning", whole: "text" },
  // Open Responses' name for the same.
  reasoning: { kind: "reasoning", item: "reasoning", whole: "text" },
  reasoning_summary_text: { kind: "summary", item: "reasoning", whole: "text" },
  function_call_arguments: { kind: "arguments", item: "function_call", whole: "arguments" },
};

const eventsEndingIn = (suffix: string): ReadonlyMap<unknown, TextEvent> =>
  new Map(Object.entries(TEXT_EVENTS).map(([name, pair]) => [`response.${name}.${suffix}`, pair]));

const DELTA_EVENTS = eventsEndingIn("delta");
const DONE_EVENTS = eventsEndingIn("done");

/** Events that say nothing new, or that are unknown, are dropped. */
export const makeDecoder: Protocol["makeDecoder"] = (writer, { issuer, tokenLimit }) => {
  const items = new ResponsesItems(writer, issuer);
  let usage: Usage | undefined;

  const readEnding = (response: JsonObject, status: unknown): Outcome => {
    usage = readUsage(response.usage);
    const output = outputOf(response);
    const hasOutput = writer.drafts.length + output.length > 0;
    const stated = outcomeOf(response, asString(status).toLowerCase(), hasOutput);
    // llama.cpp has no `incomplete_details`, and may count past the limit that it stopped at.
    const ranOut = stated._tag === "Completed" && response.incomplete_details === undefined &&
      (usage?.output ?? 0) >= tokenLimit && !endsInCompleteCall(output);
    const outcome = ranOut ? OUT_OF_TOKENS : unlessAtLimit(stated, usage, tokenLimit);
    items.reconcile(output, outcome._tag === "Completed");
    return outcome;
  };

  const readText = (event: JsonObject, { kind, item, whole }: TextEvent, isDelta: boolean) => {
    const draft = items.streaming(event, item);
    if (draft === undefined) return;
    const text = readArguments(isDelta ? event.delta : event[whole]);
    if (!isDelta && kind === "arguments") {
      items.finishArguments(draft, text);
      return;
    }
    const part = asNumber(kind === "summary" ? event.summary_index : event.content_index) ?? 0;
    const alreadyStreamed = () =>
      draft.parts.some((written) => written.kind === kind && written.part >= part);
    if (!isDelta && alreadyStreamed()) return;
    writer.append(draft, kind, text, part, readLogprobs(event.logprobs));
  };

  const readOutcome = (event: JsonObject, type: unknown): Outcome | undefined => {
    const response = asObject(event.response);
    if (type === "response.incomplete") return readEnding(response, "incomplete");
    if (type === "response.failed") return readEnding(response, "failed");
    if (type === "response.cancelled") return readEnding(response, "cancelled");
    if (type === "response.completed" || type === "response.done") {
      return readEnding(response, response.status);
    }
    return type === "error" || isErrorPayload(event) ? failedWith(event) : undefined;
  };

  const read: Decoder["read"] = (event, eventName) => {
    const type = event.type ?? eventName;
    const textEvent = DELTA_EVENTS.get(type) ?? DONE_EVENTS.get(type);
    if (textEvent) readText(event, textEvent, DELTA_EVENTS.has(type));
    else if (type === "response.output_item.added") items.added(event);
    else if (type === "response.output_item.done") items.done(event);
    else return readOutcome(event, type);
    return undefined;
  };

  return {
    read,
    readWhole: (body) => {
      if (Array.isArray(body.output)) return readEnding(body, body.status);
      return isErrorPayload(body) ? failedWith(body) : undefined;
    },
    outcomeSoFar: () => undefined,
    flush: () => undefined,
    usage: () => usage,
  };
};

/** mistral.rs gives its reasoning as text in `reasoning`, where others echo the settings. */
const outputOf = (response: JsonObject): ReadonlyArray<JsonObject> => {
  const output = asObjects(response.output);
  const text = asString(response.reasoning);
  return text === "" || output.some(({ type }) => type === "reasoning")
    ? output
    : [{ type: "reasoning", content: [{ type: "reasoning_text", text }] }, ...output];
};

const endsInCompleteCall = (output: ReadonlyArray<JsonObject>): boolean =>
  isObject(parseJson(readArguments(output.at(-1)?.arguments)));

/** A server may say "completed" beside the error or the details that show it to be false. */
const outcomeOf = (response: JsonObject, status: string, hasOutput: boolean): Outcome => {
  const message = asString(asObject(response.error).message ?? response.error);
  if (status === "failed" || message !== "") return failedWith(response);
  const reason = asString(asObject(response.incomplete_details).reason);
  if (reason !== "" && !isSuccess(reason)) return outcomeFor(reason, hasOutput);
  const lastItem = asObject(asArray(response.output).at(-1));
  const endsCutOff = lastItem.type === "message" && lastItem.status === "incomplete";
  if (status === "incomplete" || endsCutOff) return OUT_OF_TOKENS;
  return status === "" ? COMPLETED : outcomeFor(status, hasOutput);
};
