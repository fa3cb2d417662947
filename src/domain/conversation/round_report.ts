import { Schema } from "effect";
import type { Compaction } from "./compaction.ts";
import { Cut } from "./cut.ts";
import { OriginalResult } from "./original.ts";
import { isSummary, summaryText } from "./summary.ts";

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
