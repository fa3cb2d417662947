// @ts-check
// Reads a page's text, and judges whether the text stands for the page.
import { showsGraphics } from "./graphics.js";
import { pageText } from "./page_text.js";

/** @import { Pdf } from "./pdfium.js" */

/** Fewer characters may be only a scanner's stamp, a caption or the labels of a chart. */
const LITTLE_TEXT = 200;

/**
 * @param {Pdf} pdf
 * @param {number} page
 * @returns {import("../../../../domain/documents/document.ts").PdfPage}
 */
export function readPage(pdf, page) {
  const { text: shown, unmapped } = pageText(pdf, page);
  const text = tidy([shown, ...filledIn(pdf, page)].join("\n"));
  const length = text.replace(/\s/g, "").length;
  const needsPicture = unmapped > length ||
    (length < LITTLE_TEXT && showsGraphics(pdf, page, length > 0));
  return { text, needsPicture };
}

const FREE_TEXT = 3;
const WIDGET = 20;
const HIDDEN = 0x02;
const PUSH_BUTTON = 1;
const CHECK_BOX = 2;
const RADIO_BUTTON = 3;

/**
 * A line for each form field that has a value, and for each text that was typed onto the page.
 * @param {Pdf} pdf
 * @param {number} page
 */
function filledIn(pdf, page) {
  const { api } = pdf;
  return Array.from({ length: api.FPDFPage_GetAnnotCount(page) }).flatMap((_, index) => {
    const annotation = api.FPDFPage_GetAnnot(page, index);
    const type = api.FPDFAnnot_GetFlags(annotation) & HIDDEN
      ? undefined
      : api.FPDFAnnot_GetSubtype(annotation);
    const line = type === FREE_TEXT
      ? stringFrom(pdf, (...into) => api.FPDFAnnot_GetStringValue(annotation, "Contents", ...into))
      : type === WIDGET && fieldLine(pdf, annotation);
    api.FPDFPage_CloseAnnot(annotation);
    return line || [];
  });
}

/**
 * @param {Pdf} pdf
 * @param {number} widget
 */
function fieldLine(pdf, widget) {
  const { api, form } = pdf;
  const type = api.FPDFAnnot_GetFormFieldType(form, widget);
  const isChoice = type === CHECK_BOX || type === RADIO_BUTTON;
  if (type === PUSH_BUTTON || (isChoice && !api.FPDFAnnot_IsChecked(form, widget))) return "";
  const [value, label, name] = [
    api.FPDFAnnot_GetFormFieldValue,
    api.FPDFAnnot_GetFormFieldAlternateName,
    api.FPDFAnnot_GetFormFieldName,
  ].map((get) => stringFrom(pdf, (...into) => get(form, widget, ...into)));
  return value && `${label || name}: ${value}`;
}

/**
 * Calls a function that gives the size of a string, and writes it if there is room.
 * @param {Pdf} pdf
 * @param {(address: number, size: number) => number} write
 */
function stringFrom({ api, view }, write) {
  const size = write(0, 0);
  if (size <= 2) return "";
  const address = api.pdfium.wasmExports.malloc(size);
  write(address, size);
  const text = view(address, size - 2).toString("utf16le");
  api.pdfium.wasmExports.free(address);
  return text;
}

/**
 * Kangxi radicals, ligatures and Arabic's joined forms. A font has one glyph for such a character
 * and the ordinary ones that it stands for, and a producer may name the wrong one.
 */
const LOOKALIKES = /[\u2e80-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]/g;

/** Pairs of a radical that Unicode's normal forms leave alone, and the character of its shape. */
const RADICALS =
  "⺠民⻁虎⻄西⻅见⻆角⻉贝⻋车⻑長⻓长⻔门⻘青⻙韦⻚页⻛风⻜飞⻝食⻢马⻣骨⻤鬼⻥鱼⻦鸟⻧卤⻨麦⻩黄⻪黾⻫斉⻬齐⻭歯⻮齿⻯竜⻰龙⻲亀";

/** @param {string} lookalike */
function ordinary(lookalike) {
  const at = RADICALS.indexOf(lookalike);
  return at === -1 ? lookalike.normalize("NFKC") : RADICALS.charAt(at + 1);
}

/** @param {string} text */
const tidy = (text) =>
  text.toWellFormed()
    .replace(/\r\n?|[\u2028\u2029]/g, "\n")
    .replace(/\u00a0/g, " ")
    .replace(/(?![\n\t])[\p{Cc}\u00ad\ufeff\ufffe\uffff]/gu, "")
    .replace(LOOKALIKES, ordinary)
    .split("\n").map((line) => line.trimEnd()).join("\n")
    .trim();
