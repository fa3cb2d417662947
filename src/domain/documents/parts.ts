// What the model is shown of a file: its text and pictures of its pages, or the file itself.
import {
  changeNote,
  type DocumentName,
  type FilePart,
  note,
  type Part,
  type TextPart,
  textPart,
} from "../conversation/context.ts";
import { textTokens } from "../conversation/text_tokens.ts";
import { PIXELS_PER_TOKEN, UNKNOWN_MEDIA_TOKENS } from "../conversation/tokens.ts";
import type { JsonObject } from "../json.ts";
import { base64Length, type FileLimits } from "../media/media.ts";
import { digestInSlices, type Sliced } from "../slices.ts";
import { quote } from "../text.ts";
import { bytesWithin, type TextBudget, truncateText } from "../tools/long_text.ts";
import { READ_TOOL_OUTPUT } from "../tools/names.ts";
import type { Document, Pdf, TextFile } from "./document.ts";
import { documentText, endLine, pdfHeading, picturePages, textHeading } from "./pages.ts";

export const DOCUMENT_ID_PREFIX = "doc_";

/** The same bytes have the same id, whether they came inline, from the store or by `file_id`. */
export function* documentId(bytes: Uint8Array): Sliced<string> {
  return DOCUMENT_ID_PREFIX + (yield* digestInSlices(bytes)).slice(0, 24);
}

/** A file that has been read. */
export interface NamedDocument extends DocumentName {
  readonly document: Document;
  /** In bytes. */
  readonly size: number;
}

/** How much of one document the model may see. */
export interface DocumentRoom {
  readonly text: TextBudget;
  readonly pictures: number;
  readonly canSee: boolean;
}

export const NOT_TEXT_OR_PDF = "it is neither text, a PDF nor an image";

export const fileNotShown = (name: string, reason: string): TextPart =>
  changeNote(`The file ${quote(name)} is not shown: ${reason}.`);

/** A document as text and pictures. The pictures have no `url` until they are drawn. */
export const documentParts = (file: NamedDocument, room: DocumentRoom): ReadonlyArray<Part> => {
  const { id, name, document } = file;
  if (document._tag !== "Text" && document._tag !== "Pdf") {
    return [fileNotShown(name, document._tag === "Unreadable" ? document.reason : NOT_TEXT_OR_PDF)];
  }
  return [
    textPart(document._tag === "Pdf" ? pdfHeading(name, document, id) : textHeading(name)),
    textWithin({ id, name }, document, room.text),
    ...document._tag === "Pdf" ? pictureParts({ id, name }, document, room) : [],
    textPart(endLine(name)),
  ];
};

const textWithin = (file: DocumentName, document: TextFile | Pdf, budget: TextBudget): TextPart => {
  const whole = documentText(document);
  if (whole.trim() === "") return note("It is empty.");
  const text = truncateText(whole, bytesWithin(whole, budget), file.id);
  return { ...textPart(text), document: { ...file, shown: text === whole ? "all" : "some" } };
};

const pictureParts = (file: DocumentName, pdf: Pdf, room: DocumentRoom): ReadonlyArray<Part> => {
  const numbers = picturePages(pdf);
  const pictures = numbers.slice(0, room.pictures).flatMap((number, index): ReadonlyArray<Part> => {
    const page = { ...file, number, index };
    return [{ ...pageCaption(file.name, number), page }, { _tag: "Image", url: "", page }];
  });
  if (numbers.length <= room.pictures) return pictures;
  return [...pictures, room.canSee ? morePictures(file) : NO_PICTURES];
};

export const pageCaption = (name: string, number: number): TextPart =>
  note(`Page ${number} of ${quote(name)}:`);

export const NO_PICTURES: TextPart = changeNote(
  "The pages that are pictures are not shown: this model cannot see images.",
);

export const morePictures = ({ id, name }: DocumentName): TextPart => ({
  ...changeNote(
    `Pictures of some pages are left out. To see one, call ${READ_TOOL_OUTPUT.name} with the id ` +
      `${id}, the page's number and picture set to true.`,
  ),
  document: { id, name, shown: "none" },
});

/** OpenAI shows its models a picture of each page as well. This is a letter page at high detail. */
const PAGE_TOKENS = 765;

/** Whether a server that takes files is to be sent this one. */
export const isSentWhole = (
  { document, size }: Pick<NamedDocument, "document" | "size">,
  limits?: FileLimits,
): boolean => {
  if (limits === undefined || size === 0 || base64Length(size) > limits.maxTotalSize) return false;
  return document._tag === "Pdf"
    ? document.pages.length <= limits.maxPages
    : !limits.onlyPdf && (document._tag === "Text" || document._tag === "Other");
};

/** The part for a file that is sent whole. `fields` are those of its `input_file`. */
export const wholeFile = (
  file: NamedDocument,
  fields: JsonObject,
  room: Omit<DocumentRoom, "pictures">,
): FilePart => {
  const { document, size } = file;
  const pages = document._tag === "Pdf" ? document.pages.length : 0;
  const tokens = document._tag === "Pdf" || document._tag === "Text"
    ? textTokens(documentText(document)) + pages * PAGE_TOKENS
    : UNKNOWN_MEDIA_TOKENS;
  const asText = documentParts(file, { ...room, pictures: 0 });
  return { _tag: "File", file: fields, read: { asText, tokens, pages, size: base64Length(size) } };
};

/** The long side of an A4 or letter page over its short side, roughly. */
const PAGE_ASPECT = 1.35;
/** Ordinary print is hard to read on a smaller page. */
const MIN_PAGE_EDGE = 768;

/** The longest side of a page's picture. Like a result's text, it takes a quarter of the window. */
export const pageEdge = (maxEdge: number, contextWindow = Infinity): number => {
  const withinWindow = Math.floor(Math.sqrt(contextWindow / 4 * PIXELS_PER_TOKEN * PAGE_ASPECT));
  return Math.min(maxEdge, Math.max(withinWindow, MIN_PAGE_EDGE));
};
