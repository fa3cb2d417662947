// A document as one text, in which each page of a PDF starts with a line that gives its number. So
// a page can be found in any copy of that text, such as the saved text of a tool's result.
import { withoutBase64 } from "../media/base64.ts";
import { counted, quote } from "../text.ts";
import type { Pdf, PdfPage, TextFile } from "./document.ts";

const PAGE_LINE = /^\[Page (\d+) of (\d+)\]$/gm;
const PDF_HEADING = /^\[The file .* is a PDF of \d+ pages?, with the id (\w{1,80})\.\]$/gm;

/** The reader gives the same object on every turn, so its text is put together once. */
const texts = new WeakMap<TextFile | Pdf, string>();

export const documentText = (document: TextFile | Pdf): string => {
  const text = texts.get(document) ?? withoutBase64(
    document._tag === "Text" ? document.text : document.pages.map(pageText).join("\n\n"),
  );
  texts.set(document, text);
  return text;
};

const pageText = ({ text, needsPicture }: PdfPage, index: number, all: Pdf["pages"]): string =>
  [`[Page ${index + 1} of ${all.length}]`, text, needsPicture && "[Its content is a picture.]"]
    .filter(Boolean).join("\n");

/** The line that goes before a document's text. */
export const textHeading = (name: string): string => `[The file ${quote(name)}:]`;

export const pdfHeading = (name: string, { pages }: Pdf, id: string): string =>
  `[The file ${quote(name)} is a PDF of ${counted(pages.length, "page")}, with the id ${id}.]`;

export const endLine = (name: string): string => `[The end of ${quote(name)}.]`;

/** The numbers of the pages that only a picture can show. */
export const picturePages = ({ pages }: Pdf): ReadonlyArray<number> =>
  pages.flatMap(({ needsPicture }, index) => needsPicture ? [index + 1] : []);

/** Where a page is in a text. */
export interface PageRange {
  readonly number: number;
  readonly start: number;
  readonly end: number;
}

export const pagesIn = (text: string): ReadonlyArray<PageRange> =>
  [...text.matchAll(PAGE_LINE)].map(({ 1: number, index: start }, at, all) => ({
    number: Number(number),
    start,
    end: all[at + 1]?.index ?? text.length,
  }));

/** The id of the PDF that a page in a tool's result is from. */
export const pdfIdAt = (text: string, { start }: PageRange): string | undefined =>
  [...text.slice(0, start).matchAll(PDF_HEADING)].at(-1)?.[1];
