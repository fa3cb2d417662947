// Where to find a tool's result as the tool returned it. Nothing that is stored elsewhere is copied.
import { Schema } from "effect";
import { resultText, type StoredResult } from "../tools/stored_result.ts";
import type { Part } from "./context.ts";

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
  result: StoredResult,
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
  result: StoredResult,
  modelView: ReadonlyArray<Part>,
): OriginalResult["text"] => {
  if (result.wholeText) return { _tag: "Stored", ...result.wholeText };
  const text = resultText(result);
  if (text === "") return undefined;
  const part = modelView.findIndex((seen) => seen._tag === "Text" && seen.text === text);
  return part === -1 ? { _tag: "Inline", text } : { _tag: "AsSeen", part };
};
