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
import { type ItemWriter, readArguments, readLogprobs, readUsage } from "../decode.ts";
import { isErrorPayload, readUpstreamError } from "../errors.ts";
import type { DeltaKind, Outcome } from "../events.ts";
import { COMPLETED, type Decoder, OUT_OF_TOKENS } from "../protocol.ts";
import { ResponsesItems } from "./items.ts";

interface Stream {
  readonly channel: DeltaKind;
  /** The type of the item that it belongs to. */
  readonly item: string;
  /** The field of its `.done` event that holds the whole text. */
  readonly whole: string;
}

const STREAMS: Readonly<Record<string, Stream>> = {
  output_text: { channel: "text", item: "message", whole: "text" },
  refusal: { channel: "refusal", item: "message", whole: "refusal" },
  reasoning_text: { channel: "reasoning", item: "reasoning", whole: "text" },
  // Open Responses' name for the same.
  reasoning: { channel: "reasoning", item: "reasoning", whole: "text" },
  reasoning_summary_text: { channel: "summary", item: "reasoning", whole: "text" },
  function_call_arguments: { channel: "arguments", item: "function_call", whole: "arguments" },
};

const eventsEndingIn = (suffix: string): ReadonlyMap<unknown, Stream> =>
  new Map(Object.entries(STREAMS).map(([name, stream]) => [`response.${name}.${suffix}`, stream]));

const DELTAS = eventsEndingIn("delta");
const DONES = eventsEndingIn("done");

/** The Responses dialect. Events that say nothing new, or that are unknown, are dropped. */
export const responsesDialect = (
  writer: ItemWriter,
  issuer: string,
  tokenLimit: number,
): Decoder => {
  const items = new ResponsesItems(writer, issuer);
  let usage: Usage | undefined;

  const readEnding = (response: JsonObject, status: unknown): Outcome => {
    usage = readUsage(response.usage);
    const output = outputOf(response);
    const stated = outcomeOf(response, status);
    // llama.cpp has no `incomplete_details`, and says "completed" even at the token limit.
    const ranOut = stated._tag === "Completed" && response.incomplete_details === undefined &&
      (usage?.output ?? 0) >= tokenLimit && !endsInWholeCall(output);
    const outcome = ranOut ? OUT_OF_TOKENS : stated;
    items.reconcile(output, outcome._tag === "Completed");
    return outcome;
  };

  const readText = (event: JsonObject, { channel, item, whole }: Stream, isDelta: boolean) => {
    const draft = items.streaming(event, item);
    if (draft === undefined) return;
    const part = asNumber(channel === "summary" ? event.summary_index : event.content_index) ?? 0;
    const alreadyStreamed = () =>
      draft.pieces.some((piece) => piece.channel === channel && piece.part >= part);
    if (!isDelta && alreadyStreamed()) return;
    const text = readArguments(isDelta ? event.delta : event[whole]);
    writer.append(draft, channel, text, part, readLogprobs(event.logprobs));
  };

  const read: Decoder["read"] = (event, eventName) => {
    const type = event.type ?? eventName;
    const stream = DELTAS.get(type) ?? DONES.get(type);
    if (stream) {
      readText(event, stream, DELTAS.has(type));
      return undefined;
    }
    const response = asObject(event.response);
    switch (type) {
      case "response.output_item.added":
        items.added(event);
        return undefined;
      case "response.output_item.done":
        items.done(event);
        return undefined;
      case "response.completed":
      case "response.done":
        return readEnding(response, response.status);
      case "response.incomplete":
        return readEnding(response, "incomplete");
      case "response.failed":
        return readEnding(response, "failed");
      default:
        return type === "error" || isErrorPayload(event) ? failed(event) : undefined;
    }
  };

  return {
    read,
    readWhole: (body) => {
      if (Array.isArray(body.output)) return readEnding(body, body.status);
      return isErrorPayload(body) ? failed(body) : undefined;
    },
    outcomeSoFar: () => undefined,
    flush: () => undefined,
    usage: () => usage,
  };
};

const failed = (payload: unknown): Outcome => ({
  _tag: "Failed",
  error: readUpstreamError(payload),
});

/** mistral.rs gives its reasoning as text in `reasoning`, where others echo the settings. */
const outputOf = (response: JsonObject): ReadonlyArray<JsonObject> => {
  const output = asArray(response.output).map(asObject);
  const text = asString(response.reasoning);
  return text === "" || output.some(({ type }) => type === "reasoning")
    ? output
    : [{ type: "reasoning", content: [{ type: "reasoning_text", text }] }, ...output];
};

const endsInWholeCall = (output: ReadonlyArray<JsonObject>): boolean =>
  isObject(parseJson(readArguments(output.at(-1)?.arguments)));

const outcomeOf = (response: JsonObject, status: unknown): Outcome => {
  if (status === "failed" || status === "cancelled") return failed(response);
  if (status !== "incomplete") return COMPLETED;
  const reason = asString(asObject(response.incomplete_details).reason) || "max_output_tokens";
  return { _tag: "Incomplete", reason };
};
