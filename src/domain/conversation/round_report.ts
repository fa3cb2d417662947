// Where to find a tool's result as the tool returned it. Nothing that is stored elsewhere is copied.
import { Schema } from "effect";
import { resultText, type SpooledResult } from "../tools/views.ts";
import type { Part } from "./context.ts";
import { Cut } from "./cut.ts";
import type { Compaction } from "./sealed.ts";
import { isSummary, summaryText } from "./summary.ts";

const Stored = { id: Schema.String, mimeType: Schema.String, size: Schema.Number };

/** Thousands of bad blocks must not become thousands of reasons. */
const MAX_REASONS = 8;

export const OriginalResult = Schema.Struct({
  /** Its text blocks, joined by newlines. */
  text: Schema.optional(Schema.Union(
    Schema.TaggedStruct("AsSeen", { part: Schema.Number }),
    Schema.TaggedStruct("Inline", { text: Schema.String }),
    Schema.TaggedStruct("Stored", Stored),
  )),
  /** `decoded` is set for an image that Sluice has read, and so knows to be of a sane size. */
  media: Schema.Array(Schema.Struct({ ...Stored, decoded: Schema.Boolean })),
  /** The blocks that held nothing to keep, and why the first of them did not. */
  unusable: Schema.optional(
    Schema.Struct({ count: Schema.Number, reasons: Schema.Array(Schema.String) }),
  ),
});
export type OriginalResult = typeof OriginalResult.Type;

export const locateOriginal = (
  result: SpooledResult,
  modelView: ReadonlyArray<Part>,
): OriginalResult => {
  const reasons = result.blocks.flatMap((block) => block._tag === "Omitted" ? [block.reason] : []);
  return {
    text: originalText(result, modelView),
    media: result.blocks.flatMap((block) =>
      block._tag === "Media" ? [{ ...block.ref, decoded: block.fit?._tag === "Fitted" }] : []
    ),
    unusable: reasons.length === 0
      ? undefined
      : { count: reasons.length, reasons: reasons.slice(0, MAX_REASONS) },
  };
};

const originalText = (
  result: SpooledResult,
  modelView: ReadonlyArray<Part>,
): OriginalResult["text"] => {
  if (result.wholeText) return { _tag: "Stored", ...result.wholeText };
  const text = resultText(result);
  if (text === "") return undefined;
  const part = modelView.findIndex((seen) => seen._tag === "Text" && seen.text === text);
  return part === -1 ? { _tag: "Inline", text } : { _tag: "AsSeen", part };
};

const Millis = Schema.Number;

const Tokens = Schema.Struct({
  input: Schema.Number,
  cached: Schema.Number,
  output: Schema.Number,
  reasoning: Schema.Number,
});

/** How room was made for a round, and what its summary cost. */
export const ShrinkReport = Schema.Struct({
  how: Schema.Union(Cut, Schema.TaggedStruct("Compaction", { summary: Schema.String })),
  usage: Tokens,
});
export type ShrinkReport = typeof ShrinkReport.Type;

/** A compaction holds a whole context, of which only the summary is new. */
export const describeShrink = (contents: Cut | Compaction): ShrinkReport["how"] =>
  contents._tag === "Cut" ? contents : {
    _tag: "Compaction",
    summary: contents.entries.filter(isSummary).map(summaryText).join("\n"),
  };

export const CallReport = Schema.Struct({
  id: Schema.String,
  startedAt: Millis,
  endedAt: Millis,
  /** Absent if the call was cut off. */
  original: Schema.optional(OriginalResult),
});
export type CallReport = typeof CallReport.Type;

/** How one round went. Times are since the epoch. */
export const RoundReport = Schema.Struct({
  /** When Sluice began to list tools and fit the context for it. */
  preparingAt: Millis,
  startedAt: Millis,
  firstOutputAt: Schema.optional(Millis),
  modelDoneAt: Schema.optional(Millis),
  endedAt: Millis,
  usage: Schema.optional(Tokens),
  /** In tokens: Sluice's estimate of the prompt, and the model's window if that is known. */
  context: Schema.optional(
    Schema.Struct({ size: Schema.Number, window: Schema.optional(Schema.Number) }),
  ),
  shrinks: Schema.optional(Schema.Array(ShrinkReport)),
  calls: Schema.Array(CallReport),
});
export type RoundReport = typeof RoundReport.Type;
