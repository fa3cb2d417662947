// Finds, shortens and limits the documents in a model's context.
import { Array, Schema } from "effect";
import { morePictures } from "../documents/parts.ts";
import type { FileLimits } from "../media/media.ts";
import { truncateFurther, truncateText } from "../tools/long_text.ts";
import { splitIntoBlocks } from "./blocks.ts";
import {
  type DocumentName,
  type Entry,
  type ModelContext,
  type Part,
  partsOf,
  replaceParts,
  type TextPart,
} from "./context.ts";

/** The bytes that each document may take. */
export const DocumentSizes = Schema.Struct({
  earlier: Schema.Number,
  /** For those of the last message or round that has any. They stay as they are without it. */
  newest: Schema.optional(Schema.Number),
});
export type DocumentSizes = typeof DocumentSizes.Type;

/** Enough for a document's first lines, and for the note on how to read on. */
export const MIN_DOCUMENT_SIZE = 512;

/**
 * What a page's picture counts for, in bytes of text. It is not the picture's own size, since a
 * history is cut again before its pictures are drawn, and must come out the same.
 */
const PICTURE_SIZE = 8192;
const BYTES_PER_TOKEN = 4;

const isDocumentText = (part: Part): part is TextPart & Required<Pick<TextPart, "document">> =>
  part._tag === "Text" && part.document !== undefined && part.document.shown !== "none";

const hasDocument = (entry: Entry): boolean =>
  partsOf(entry).some((part) => part._tag === "File" || isDocumentText(part));

export const hasDocuments = (context: ModelContext): boolean => context.some(hasDocument);

/** Whether the model needs `read_tool_output` in order to read all of a document. */
export const hasUnshownPart = (context: ModelContext): boolean =>
  context.some((entry) =>
    partsOf(entry).some((part) => part._tag === "Text" && (part.document?.shown ?? "all") !== "all")
  );

/** The documents that a context shows or mentions, oldest first. */
export const documentsIn = (context: ModelContext): ReadonlyArray<DocumentName> => {
  const names = context.flatMap(partsOf).flatMap(asText)
    .flatMap((part) => part._tag === "Text" && part.document ? [part.document] : []);
  return [...new Map(names.map(({ id, name }) => [id, { id, name }])).values()];
};

/** What to send in place of a file that the server was to be sent whole. */
export const asText = (part: Part): ReadonlyArray<Part> =>
  part._tag === "File" && part.read ? part.read.asText : [part];

export const shortenDocuments = (context: ModelContext, sizes?: DocumentSizes): ModelContext => {
  if (sizes === undefined) return context;
  const newest = new Set(splitIntoBlocks(context).blocks.findLast(hasDocuments));
  return context.map((entry) => {
    const size = newest.has(entry) ? sizes.newest : sizes.earlier;
    return size === undefined || !hasDocument(entry)
      ? entry
      : { ...entry, parts: shorten(partsOf(entry), size) };
  });
};

/** These entries at their smallest, as far as their documents go. */
export const withShortestDocuments = (context: ModelContext): ModelContext =>
  hasDocuments(context)
    ? shortenDocuments(context, { earlier: MIN_DOCUMENT_SIZE, newest: MIN_DOCUMENT_SIZE })
    : context;

/** Each document's text comes first, and its pictures get what that leaves of `size`. */
const shorten = (parts: ReadonlyArray<Part>, size: number): ReadonlyArray<Part> => {
  const isTooLarge = (part: Part) =>
    part._tag === "File" && (part.read?.tokens ?? 0) * BYTES_PER_TOKEN > size;
  let pictures = Infinity;
  const kept = parts.flatMap((part) => isTooLarge(part) ? asText(part) : [part]).map((part) => {
    if (isDocumentText(part)) {
      pictures = Math.floor((size - Buffer.byteLength(part.text)) / PICTURE_SIZE);
      return shortenText(part, size);
    }
    const page = part._tag === "File" ? undefined : part.page;
    return page && page.index >= pictures ? morePictures(page) : part;
  });
  return Array.dedupeAdjacentWith(kept, (a, b) => mentioned(a) === (mentioned(b) ?? null));
};

const mentioned = (part: Part): string | undefined =>
  part._tag === "Text" && part.document?.shown === "none" ? part.document.id : undefined;

const shortenText = (
  part: TextPart & Required<Pick<TextPart, "document">>,
  size: number,
): TextPart => {
  const { text, document } = part;
  if (Buffer.byteLength(text) <= size) return part;
  const further = document.shown === "some" ? truncateFurther(text, size) : undefined;
  const shorter = further ?? truncateText(text, size, document.id);
  return { ...part, text: shorter, document: { ...document, shown: "some" } };
};

/**
 * Keeps the files that are sent whole within what one request may hold. Those that do not fit go as
 * text. The oldest are counted first, so that a new file never changes the start of the prompt.
 */
export const limitFiles = (context: ModelContext, limits?: FileLimits): ModelContext => {
  if (limits === undefined) return context;
  let { maxTotalSize: size, maxPages: pages } = limits;
  return replaceParts(context, (part) => {
    if (part._tag !== "File" || part.read === undefined) return undefined;
    if (part.read.size > size || part.read.pages > pages) return part.read.asText;
    size -= part.read.size;
    pages -= part.read.pages;
    return undefined;
  });
};
