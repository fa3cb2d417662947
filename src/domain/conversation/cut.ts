// A cut counts from the end of a context, so it does the same to the history that a client sends
// back later, even if that has lost some early items.
import { Schema } from "effect";
import {
  fullTextId,
  type SaveFullText,
  truncateFurther,
  truncateText,
} from "../tools/long_text.ts";
import { READ_TOOL_OUTPUT } from "../tools/names.ts";
import { pinnedEntries, splitIntoBlocks } from "./blocks.ts";
import { type Entry, type ModelContext, note, type Result, textOf, textPart } from "./context.ts";
import { IMAGE_REMOVED, imagesOf, isImageNote, replaceImages } from "./images.ts";
import { Summary, summaryMessage } from "./summary.ts";
import { textTokens } from "./tokens.ts";

/** One step of making room. It is sealed for clients to keep, so it must stay readable. */
export const Cut = Schema.TaggedStruct("Cut", {
  /** Stands for all but the newest `keep` blocks. */
  summary: Schema.optional(Schema.Struct({ ...Summary.fields, keep: Schema.Number })),
  /** How many of the newest results of gateway tools are not cleared. */
  results: Schema.optional(Schema.Number),
  /** The bytes to which every result is shortened. */
  resultSize: Schema.optional(Schema.Number),
  /** How many of the newest images stay, beside those in the user's latest message. */
  images: Schema.Number,
});
export type Cut = typeof Cut.Type;

export const applyCut = (
  context: ModelContext,
  cut: Cut,
  saveFullText: SaveFullText,
): ModelContext => {
  const { summary, results, resultSize, images } = cut;
  const summarised = summary ? withSummary(context, summary, summary.keep) : context;
  const cleared = results === undefined
    ? summarised
    : clearResults(summarised, results, saveFullText);
  return keepImages(
    resultSize ? shortenResults(cleared, resultSize, saveFullText) : cleared,
    images,
  );
};

const withSummary = (context: ModelContext, summary: Summary, keep: number): ModelContext => {
  const { head, blocks, latest } = splitIntoBlocks(context);
  const kept = blocks.slice(Math.max(blocks.length - keep, 0));
  const pinned = latest && !kept.includes(latest) ? latest : [];
  return [...head, ...pinned, summaryMessage(summary), ...kept.flat()];
};

export const gatewayResults = (context: ModelContext): ReadonlyArray<Result> => {
  const calls = new Set(
    context.flatMap((call) => call._tag === "Call" && call.target ? call.callId : []),
  );
  return context.filter((entry): entry is Result =>
    entry._tag === "Result" && calls.has(entry.callId)
  );
};

/** The same whether or not a result has lost its images yet, which a replayed one has not. */
export const textWithoutImageNotes = ({ parts }: Result): string =>
  textOf(parts.filter((part) => !isImageNote(part)));

/** A result of up to this many tokens is hardly larger than its stub. */
const NOT_WORTH_CLEARING = 64;

const clearResults = (
  context: ModelContext,
  keep: number,
  saveFullText: SaveFullText,
): ModelContext => {
  const all = gatewayResults(context);
  const old = new Set<Entry>(all.slice(0, Math.max(all.length - keep, 0)));
  return context.map((entry) => {
    if (entry._tag !== "Result" || !old.has(entry)) return entry;
    const text = textWithoutImageNotes(entry);
    if (textTokens(text) <= NOT_WORTH_CLEARING) return entry;
    const id = fullTextId(text) ?? saveFullText(text);
    const where = id === undefined ? "" : ` ${READ_TOOL_OUTPUT.name} has it under the id ${id}.`;
    return { ...entry, parts: [note(`Cleared to make room.${where}`)] };
  });
};

const shortenResults = (
  context: ModelContext,
  size: number,
  saveFullText: SaveFullText,
): ModelContext =>
  context.map((entry) => {
    if (entry._tag !== "Result") return entry;
    const text = textWithoutImageNotes(entry);
    if (Buffer.byteLength(text) <= size) return entry;
    const media = entry.parts.filter((part) => part._tag !== "Text" || isImageNote(part));
    const shorter = truncateFurther(text, size) ?? truncateText(text, size, saveFullText(text));
    return { ...entry, parts: [textPart(shorter), ...media] };
  });

/** The images that a cut may remove, oldest first. */
export const removableImages = (context: ModelContext): ReturnType<typeof imagesOf> => {
  const kept = new Set(pinnedEntries(splitIntoBlocks(context)));
  return context.flatMap((entry) => kept.has(entry) ? [] : imagesOf(entry));
};

const keepImages = (context: ModelContext, keep: number): ModelContext => {
  const all = removableImages(context);
  const old = new Set(all.slice(0, Math.max(all.length - keep, 0)));
  return old.size === 0
    ? context
    : replaceImages(context, (image) => old.has(image) ? [IMAGE_REMOVED] : undefined);
};
