import {
  asArray,
  asNumber,
  asObject,
  asString,
  isObject,
  type JsonObject,
  parseJson,
} from "../../json.ts";
import type { Usage } from "../../responses/usage.ts";
import { COMPLETED, OUT_OF_TOKENS, readArguments, readLogprobs, readUsage } from "../decode.ts";
import { failedWith, isErrorPayload } from "../errors.ts";
import type { DeltaKind, Outcome } from "../events.ts";
import type { Decoder, Protocol } from "../protocol.ts";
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
    const stated = outcomeOf(response, status);
    // llama.cpp has no `incomplete_details`, and says "completed" even at the token limit.
    const ranOut = stated._tag === "Completed" && response.incomplete_details === undefined &&
      (usage?.output ?? 0) >= tokenLimit && !endsInCompleteCall(output);
    const outcome = ranOut ? OUT_OF_TOKENS : stated;
    items.reconcile(output, outcome._tag === "Completed");
    return outcome;
  };

  const readText = (event: JsonObject, { kind, item, whole }: TextEvent, isDelta: boolean) => {
    const draft = items.streaming(event, item);
    if (draft === undefined) return;
    const part = asNumber(kind === "summary" ? event.summary_index : event.content_index) ?? 0;
    const alreadyStreamed = () =>
      draft.parts.some((written) => written.kind === kind && written.part >= part);
    if (!isDelta && alreadyStreamed()) return;
    const text = readArguments(isDelta ? event.delta : event[whole]);
    writer.append(draft, kind, text, part, readLogprobs(event.logprobs));
  };

  const readOutcome = (event: JsonObject, type: unknown): Outcome | undefined => {
    const response = asObject(event.response);
    if (type === "response.incomplete") return readEnding(response, "incomplete");
    if (type === "response.failed") return readEnding(response, "failed");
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
  const output = asArray(response.output).map(asObject);
  const text = asString(response.reasoning);
  return text === "" || output.some(({ type }) => type === "reasoning")
    ? output
    : [{ type: "reasoning", content: [{ type: "reasoning_text", text }] }, ...output];
};

const endsInCompleteCall = (output: ReadonlyArray<JsonObject>): boolean =>
  isObject(parseJson(readArguments(output.at(-1)?.arguments)));

const outcomeOf = (response: JsonObject, status: unknown): Outcome => {
  if (status === "failed" || status === "cancelled") return failedWith(response);
  if (status !== "incomplete") return COMPLETED;
  const reason = asString(asObject(response.incomplete_details).reason) || "max_output_tokens";
  return { _tag: "Incomplete", reason };
};
