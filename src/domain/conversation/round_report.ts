// What the console shows of each round: timings, usage, cuts, what was sent, and what tools returned.
import { Schema } from "effect";
import { Usage } from "../responses/usage.ts";
import { resultText, returnedMedia, type SpooledResult } from "../tools/spooled_result.ts";
import { Workaround } from "../workarounds.ts";
import type { Part } from "./context.ts";
import { Cut, CutEffect } from "./cut.ts";
import type { Compaction } from "./sealed.ts";
import { isSummary, summaryText } from "./summary.ts";

const Millis = Schema.Number;

const mediaFields = { id: Schema.String, mimeType: Schema.String, size: Schema.Number };

/** Text blocks, joined by newlines: a part that the model saw, inline, or stored media. */
const OriginalText = Schema.Union(
  Schema.TaggedStruct("AsSeen", { part: Schema.Number }),
  Schema.TaggedStruct("Inline", { text: Schema.String }),
  Schema.TaggedStruct("Stored", mediaFields),
);

/** Where to find a result as the tool returned it. What is stored elsewhere is not copied. */
export const OriginalResult = Schema.Struct({
  text: Schema.optional(OriginalText),
  /** The text that was only for the user. */
  userText: Schema.optional(OriginalText),
  /** `decoded` is set for an image that Sluice has read, and so knows to be of a sane size. */
  media: Schema.Array(Schema.Struct({ ...mediaFields, decoded: Schema.Boolean })),
  /** The blocks that held nothing to keep, and the reasons for the first few. */
  unusable: Schema.optional(
    Schema.Struct({ count: Schema.Number, reasons: Schema.Array(Schema.String) }),
  ),
});
export type OriginalResult = typeof OriginalResult.Type;

/** How room was made for a round, and what its summary cost. */
export const ShrinkReport = Schema.Struct({
  how: Schema.Union(Cut, Schema.TaggedStruct("Compaction", { summary: Schema.String })),
  /** Absent for a compaction, and in format 1. */
  effect: Schema.optional(CutEffect),
  usage: Usage,
});
export type ShrinkReport = typeof ShrinkReport.Type;

/** One request to a model server. The last of a round is the one whose answer counts. */
export const UpstreamRequest = Schema.Struct({
  upstream: Schema.String,
  model: Schema.String,
  /** Its place in the upstream's `url`, if that lists several. */
  replica: Schema.optional(Schema.Number),
  isFallback: Schema.optional(Schema.Boolean),
  error: Schema.optional(Schema.String),
});
export type UpstreamRequest = typeof UpstreamRequest.Type;

/** A part of a result as it was sent. It refers to the result in the call's `Exchange`. */
export const SentPart = Schema.Union(
  Schema.TaggedStruct("AsStored", { part: Schema.Number }),
  /** `text`, between the first `head` and the last `tail` characters of the stored text. */
  Schema.TaggedStruct("Text", {
    head: Schema.optional(Schema.Number),
    text: Schema.String,
    tail: Schema.optional(Schema.Number),
  }),
  /** It has no `id` if its bytes came with the request, and so are not among the media. */
  Schema.Struct({ _tag: Schema.Literal("Image", "File"), id: Schema.optional(Schema.String) }),
);
export type SentPart = typeof SentPart.Type;

/** A tool's result in a round's prompt. It holds for later rounds too, until one has another. */
export const SentResult = Schema.Struct({
  /** The id of its `Exchange`, or its place among the `earlier` results. */
  id: Schema.String,
  /** The tool's name, if the result is from before the response. It then has no `Exchange`. */
  earlier: Schema.optional(Schema.String),
  /** None, if the call was left out of the prompt with its turn. */
  parts: Schema.Array(SentPart),
});
export type SentResult = typeof SentResult.Type;

/** Where a prompt differs from the input and the earlier turns. */
export const PromptChanges = Schema.Struct({
  /** Empty if there is none, or if this response has reported it already. */
  summary: Schema.String,
  /** Sluice's notes to the model, each with the tool or the file that it is about. */
  notes: Schema.Array(Schema.Struct({
    text: Schema.String,
    tool: Schema.optional(Schema.String),
    file: Schema.optional(Schema.String),
    count: Schema.Number,
  })),
  unlisted: Schema.Number,
});
export type PromptChanges = typeof PromptChanges.Type;

/** A round's prompt, as it differs from that of the round before. */
export const PromptReport = Schema.Struct({
  results: Schema.Array(SentResult),
  /** Absent if they are as in the round before. */
  changes: Schema.optional(PromptChanges),
  addedTools: Schema.Array(Schema.String),
  removedTools: Schema.Array(Schema.String),
  /** How many more tools the model could find with a search. */
  deferredTools: Schema.optional(Schema.Number),
  images: Schema.Number,
});
export type PromptReport = typeof PromptReport.Type;

export const CallReport = Schema.Struct({
  id: Schema.String,
  startedAt: Millis,
  endedAt: Millis,
  /** Set if the call did not run, since an earlier request had made it. */
  isReplayed: Schema.optional(Schema.Boolean),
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
  usage: Schema.optional(Usage),
  /** In tokens: Sluice's estimate of the prompt, and the model's window if that is known. */
  context: Schema.optional(
    Schema.Struct({ size: Schema.Number, window: Schema.optional(Schema.Number) }),
  ),
  shrinks: Schema.optional(Schema.Array(ShrinkReport)),
  workarounds: Schema.optional(Schema.Array(Workaround)),
  /** Absent in format 1. */
  requests: Schema.optional(Schema.Array(UpstreamRequest)),
  /** The requests for a summary, which come before those. */
  summaryRequests: Schema.optional(Schema.Array(UpstreamRequest)),
  /** What the last of the `requests` held. */
  prompt: Schema.optional(PromptReport),
  calls: Schema.Array(CallReport),
});
export type RoundReport = typeof RoundReport.Type;

/** A compaction holds a whole context, of which only the summary is new. */
export const describeShrink = (contents: Cut | Compaction): ShrinkReport["how"] =>
  contents._tag === "Cut" ? contents : {
    _tag: "Compaction",
    summary: contents.entries.filter(isSummary).map(summaryText).join("\n"),
  };

/** Bounds the report when a result has thousands of unusable blocks. */
const MAX_REASONS = 8;

export const locateOriginal = (
  result: SpooledResult,
  modelView: ReadonlyArray<Part>,
): OriginalResult => {
  const reasons = result.blocks.concat(result.forUser?.blocks ?? []).flatMap((block) =>
    block._tag === "Omitted" ? [block.reason] : []
  );
  return {
    text: originalText(result, modelView),
    ...result.forUser && { userText: originalText(result.forUser, []) },
    media: returnedMedia(result).map(({ ref, fit }) => ({
      ...ref,
      decoded: fit?._tag === "Fitted",
    })),
    unusable: reasons.length === 0
      ? undefined
      : { count: reasons.length, reasons: reasons.slice(0, MAX_REASONS) },
  };
};

const originalText = (result: SpooledResult, view: ReadonlyArray<Part>): OriginalResult["text"] => {
  if (result.wholeText) return { _tag: "Stored", ...result.wholeText };
  const text = resultText(result);
  if (text === "") return undefined;
  const part = view.findIndex((seen) => seen._tag === "Text" && seen.text === text);
  return part === -1 ? { _tag: "Inline", text } : { _tag: "AsSeen", part };
};
