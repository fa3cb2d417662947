// A cut shrinks a context to fit the model's window. It counts from the end of the context, so it
// has the same effect when a client sends the history back without some of its early items.
import { isDeepStrictEqual } from "node:util";
import { Array, Schema } from "effect";
import { CLEARED } from "../omission_notes.ts";
import {
  fullTextId,
  type SaveFullText,
  truncateFurther,
  truncateText,
} from "../tools/long_text.ts";
import { READ_TOOL_OUTPUT } from "../tools/names.ts";
import { splitIntoBlocks } from "./blocks.ts";
import {
  type Call,
  changeNote,
  type Entry,
  type ModelContext,
  type Result,
  textOf,
  textPart,
} from "./context.ts";
import { documentsIn, DocumentSizes, shortenDocuments } from "./documents.ts";
import { imageUrls, isImageNote, keepNewestImages } from "./images.ts";
import { Summary, summaryMessage } from "./summary.ts";
import { fitsTokens } from "./text_tokens.ts";

/** What to remove from a context. Clients keep it sealed, so its format must stay readable. */
export const Cut = Schema.TaggedStruct("Cut", {
  documents: Schema.optional(DocumentSizes),
  /** Replaces all but the newest `keep` blocks. */
  summary: Schema.optional(Schema.Struct({ ...Summary.fields, keep: Schema.Number })),
  /** How many of the newest results of gateway tools are not cleared. */
  results: Schema.optional(Schema.Number),
  /** The bytes to which every result is shortened. */
  resultSize: Schema.optional(Schema.Number),
  /** How many of the newest results of gateway tools become a note, since a server refused them. */
  withheld: Schema.optional(Schema.Number),
  /** How many of the newest images stay, besides those in the user's latest message. */
  images: Schema.Number,
  /** The fallback that it was made for. Any other upstream is sent the history without this cut. */
  onlyFor: Schema.optional(Schema.String),
});
export type Cut = typeof Cut.Type;

export const applyCut = (context: ModelContext, cut: Cut, save: SaveFullText): ModelContext =>
  cutInSteps(context, cut, save).whole;

const cutInSteps = (context: ModelContext, cut: Cut, save: SaveFullText) => {
  const { summary, results, resultSize, withheld, images } = cut;
  const shorter = shortenDocuments(context, cut.documents);
  const summarised = summary ? withSummary(shorter, summary, summary.keep) : shorter;
  const cleared = results === undefined ? summarised : clearResults(summarised, results, save);
  const shortened = resultSize ? shortenResults(cleared, resultSize, save) : cleared;
  const without = withheld ? withholdResults(shortened, withheld) : shortened;
  return {
    shorter,
    summarised,
    cleared,
    shortened,
    without,
    whole: keepNewestImages(without, images),
  };
};

/** How many things a cut changed. The cut itself gives only limits, which nothing may have reached. */
export const CutEffect = Schema.Struct({
  /** The messages and results whose documents were shortened. */
  documents: Schema.Number,
  cleared: Schema.Number,
  shortened: Schema.Number,
  images: Schema.Number,
});
export type CutEffect = typeof CutEffect.Type;

export const effectOfCut = (context: ModelContext, cut: Cut, save: SaveFullText): CutEffect => {
  const { shorter, summarised, cleared, shortened, without, whole } = cutInSteps(
    context,
    cut,
    save,
  );
  const changed = (before: ModelContext, after: ModelContext) =>
    after.filter((entry, at) => !isDeepStrictEqual(entry, before[at])).length;
  return {
    documents: changed(context, shorter),
    cleared: changed(summarised, cleared),
    shortened: changed(cleared, shortened),
    images: imageUrls(without).length - imageUrls(whole).length,
  };
};

const WITHHELD = changeNote(
  "The tool ran, but the model server refused its result, so that is left out.",
);

const withholdResults = (context: ModelContext, count: number): ModelContext => {
  const refused = new Set<Entry>(Array.takeRight(gatewayResults(context), count));
  return context.map((entry) => refused.has(entry) ? { ...entry, parts: [WITHHELD] } : entry);
};

/** The results of gateway tools after which the model has written nothing. */
export const unreadResults = (context: ModelContext): ReadonlyArray<Result> => {
  const later = new Set(unreadEntries(context));
  return gatewayResults(context).filter((result) => later.has(result));
};

/** The calls to any tool that have such a result. */
export const unreadCalls = (context: ModelContext): ReadonlyArray<Call> => {
  const ids = new Set(
    unreadEntries(context).flatMap((one) => one._tag === "Result" ? one.callId : []),
  );
  const calls: Array<Call> = [];
  for (let at = context.length - 1; at >= 0 && ids.size > 0; at--) {
    const entry = context[at];
    if (entry?._tag === "Call" && ids.delete(entry.callId)) calls.push(entry);
  }
  return calls.reverse();
};

const unreadEntries = (context: ModelContext): ModelContext =>
  context.slice(
    1 + context.findLastIndex((entry) =>
      entry._tag === "Call" || (entry._tag === "Message" && entry.role === "assistant")
    ),
  );

const withSummary = (context: ModelContext, summary: Summary, keep: number): ModelContext => {
  const { head, blocks, latest } = splitIntoBlocks(context);
  const kept = Array.takeRight(blocks, keep);
  const pinned = latest && !kept.includes(latest) ? latest : [];
  return [...head, ...pinned, summaryMessage(summary), ...kept.flat()];
};

/** A result of up to this many tokens is hardly larger than the note that would replace it. */
const NOT_WORTH_CLEARING = 64;

const clearResults = (context: ModelContext, keep: number, save: SaveFullText): ModelContext => {
  const old = new Set(Array.dropRight(gatewayResults(context), keep));
  return context.map((entry) => {
    if (entry._tag !== "Result" || !old.has(entry)) return entry;
    const text = textWithoutImageNotes(entry);
    if (fitsTokens(text, NOT_WORTH_CLEARING)) return entry;
    const id = fullTextId(text) ?? save(text);
    const where = id === undefined ? "" : ` ${READ_TOOL_OUTPUT.name} has it under the id ${id}.`;
    return { ...entry, parts: [changeNote(CLEARED + where)] };
  });
};

const shortenResults = (context: ModelContext, size: number, save: SaveFullText): ModelContext =>
  context.map((entry) => {
    if (entry._tag !== "Result") return entry;
    const text = textWithoutImageNotes(entry);
    if (Buffer.byteLength(text) <= size) return entry;
    const media = entry.parts.filter((part) => part._tag !== "Text" || isImageNote(part));
    const shorter = truncateFurther(text, size) ?? truncateText(text, size, save(text));
    // The model is to keep `read_tool_output`, which a document's note may point to.
    const [file] = documentsIn([entry]);
    const document = file && { ...file, shown: "none" as const };
    return { ...entry, parts: [{ ...textPart(shorter), document }, ...media] };
  });

export const gatewayResults = (context: ModelContext): ReadonlyArray<Result> => {
  const calls = new Set(
    context.flatMap((call) => call._tag === "Call" && call.target ? call.callId : []),
  );
  return context.filter((entry) => entry._tag === "Result")
    .filter(({ callId }) => calls.has(callId));
};

/** Image notes are left out so that a replayed result, which has its images, is cut the same. */
export const textWithoutImageNotes = ({ parts }: Result): string =>
  textOf(parts.filter((part) => !isImageNote(part)));
