// @ts-check
// Joins a page's characters into lines, in the order in which they are drawn. Producers make that
// the order of reading, column by column and cell by cell.
import { withEmptyCells } from "./columns.js";

/** @import { Extent } from "./columns.js" */
/** @import { Pdf } from "./pdfium.js" */

/** Stands for a hyphen and the line end after it. */
const HYPHEN_MARKER = 2;

/**
 * Also counts the characters that are left out because their font gives no Unicode for them.
 * @param {Pdf} pdf
 * @param {number} page
 */
export function pageText(pdf, page) {
  const { api, scratch } = pdf;
  const { textPage, turns } = loadUpright(pdf, page);
  const [cos, sin] = [Math.cos(turns * Math.PI / 2), Math.sin(turns * Math.PI / 2)];
  /** @type {Array<Array<Extent>>} */
  const rows = [];
  let all = "";
  let mapped = "";
  let codes = "";
  let space = "";
  /** @type {Glyph | undefined} */
  let last;
  for (let at = 0, count = api.FPDFText_CountChars(textPage); at < count; at++) {
    const code = api.FPDFText_GetUnicode(textPage, at) >>> 0;
    const isHyphen = code === HYPHEN_MARKER && api.FPDFText_IsHyphen(textPage, at) === 1;
    const text = isHyphen ? "-" : String.fromCodePoint(code > 0x10ffff ? 0xfffd : code);
    const isMapped = api.FPDFText_HasUnicodeMapError(textPage, at) !== 1;
    if (isMapped && (text === " " || text === "\r" || text === "\n")) {
      space += text;
      continue;
    }
    api.FPDFText_GetCharOrigin(textPage, at, scratch, scratch + 8);
    const glyph = { at, text, x: pdf.double(0), y: pdf.double(1) };
    const accent = last && space === "" && accentOn(pdf, textPage, last, glyph);
    if (accent) {
      const letter = `${text === "ı" ? "i" : text}${accent}`.normalize();
      all = all.slice(0, -1) + letter;
      mapped = mapped.slice(0, -1) + letter;
    } else {
      const before = last === undefined ? "" : separator(pdf, textPage, last, glyph, space);
      all += before + text;
      mapped += isMapped ? before + text : before;
      if (!isMapped) codes += text;
      addToRows(rows, last ? before : "\n", glyph.x * cos + glyph.y * sin);
    }
    last = glyph;
    space = isHyphen ? "\n" : "";
  }
  api.FPDFText_ClosePage(textPage);
  // Without Unicode, PDFium gives the font's own codes. Those of TeX's bitmap fonts are ASCII.
  const isAscii = codes.replace(/[^a-z]/g, "").length * 2 > codes.length;
  return {
    text: withEmptyCells(isAscii ? all : mapped, rows),
    unmapped: isAscii ? 0 : codes.length,
  };
}

/**
 * PDFium orders text as the page is displayed, which reverses the lines of one that is on its side.
 * So the page is first given the quarter turns that set most of its text upright.
 * @param {Pdf} pdf
 * @param {number} page
 */
function loadUpright({ api, scratch, float }, page) {
  const textPage = api.FPDFText_LoadPage(page);
  const count = api.FPDFText_CountChars(textPage);
  const votes = [0, 0, 0, 0];
  for (let at = 0; at < count; at += Math.ceil(count / SAMPLED_GLYPHS)) {
    if (api.FPDFText_IsGenerated(textPage, at) === 1) continue;
    api.FPDFText_GetMatrix(textPage, at, scratch);
    const turns = Math.round(Math.atan2(float(1), float(0)) / (Math.PI / 2)) & 3;
    votes[turns] = (votes[turns] ?? 0) + 1;
  }
  const turns = votes.indexOf(Math.max(...votes));
  const displayed = api.FPDFPage_GetRotation(page);
  if (count === 0 || turns === displayed) return { textPage, turns };
  api.FPDFText_ClosePage(textPage);
  api.FPDFPage_SetRotation(page, turns);
  const upright = api.FPDFText_LoadPage(page);
  api.FPDFPage_SetRotation(page, displayed);
  return { textPage: upright, turns };
}

const SAMPLED_GLYPHS = 32;

/**
 * Notes where a glyph is along its line.
 * @param {Array<Array<Extent>>} rows
 * @param {string} separator
 * @param {number} place
 */
function addToRows(rows, separator, place) {
  if (separator === "\n") rows.push([]);
  const row = rows.at(-1) ?? [];
  const cell = separator === "\t" ? undefined : row.at(-1);
  if (cell) cell.end = place;
  else row.push({ start: place, end: place });
}

/** @typedef {{ at: number, text: string, x: number, y: number }} Glyph */

/** @type {Readonly<Record<string, string>>} */
const ACCENTS = {
  "`": "\u0300",
  "´": "\u0301",
  "ˆ": "\u0302",
  "˜": "\u0303",
  "¨": "\u0308",
  "˚": "\u030a",
  "˝": "\u030b",
  "ˇ": "\u030c",
  "¸": "\u0327",
};

/**
 * TeX draws an accent, steps back and draws the letter under it. Gives the combining accent if so.
 * @param {Pdf} pdf
 * @param {number} textPage
 * @param {Glyph} first
 * @param {Glyph} second
 */
function accentOn(pdf, textPage, first, second) {
  const accent = ACCENTS[first.text];
  if (accent === undefined || !/\p{L}/u.test(second.text)) return undefined;
  const { gap, larger } = measure(pdf, textPage, first, second);
  return gap < -larger / 4 ? accent : undefined;
}

/** These may be set in columns, one character below another. */
const CJK = /[\u2e80-\ud7ff\ufe10-\ufe4f\uff00-\uffef]/;

/**
 * Checks the white space that PDFium put between two glyphs against their places. It takes some
 * tables for vertical writing, and then breaks the line after each letter and joins the rows.
 * A wide gap becomes a tab, so that a table's cells can be told from its words.
 * @param {Pdf} pdf
 * @param {number} textPage
 * @param {Glyph} first
 * @param {Glyph} second
 * @param {string} space
 */
function separator(pdf, textPage, first, second, space) {
  if (space === "" && first.y === second.y) return "";
  const { gap, rise, smaller, larger } = measure(pdf, textPage, first, second);
  const isBreak = space.includes("\n");
  if (rise >= smaller * 0.7) {
    const isColumn = CJK.test(first.text) && CJK.test(second.text);
    return isBreak || (rise > larger * 0.9 && !isColumn) ? "\n" : space;
  }
  if (space !== "" && gap > larger) return "\t";
  if (!isBreak) return space;
  return space.includes(" ") || gap > larger / 8 || rise > larger / 8 ? " " : "";
}

/**
 * The distance between two glyphs along the first one's line and across it, and their sizes.
 * @param {Pdf} pdf
 * @param {number} textPage
 * @param {Glyph} first
 * @param {Glyph} second
 */
function measure({ api, scratch, float }, textPage, first, second) {
  api.FPDFText_GetMatrix(textPage, first.at, scratch);
  const length = Math.hypot(float(0), float(1));
  const cos = float(0) / length;
  const sin = float(1) / length;

  const extent = (/** @type {Glyph} */ { at }) => {
    api.FPDFText_GetMatrix(textPage, at, scratch);
    const fontSize = api.FPDFText_GetFontSize(textPage, at) * Math.hypot(float(2), float(3));
    api.FPDFText_GetLooseCharBox(textPage, at, scratch);
    const [width, height] = [float(2) - float(0), float(1) - float(3)];
    const across = Math.abs(width * sin) + Math.abs(height * cos);
    return {
      middle: (float(0) + width / 2) * cos + (float(3) + height / 2) * sin,
      along: Math.abs(width * cos) + Math.abs(height * sin),
      // A bitmap font may state its size in any unit, so one that is far from its box is ignored.
      size: fontSize > across / 6 && fontSize < across * 12 ? fontSize : across,
    };
  };
  const [one, other] = [extent(first), extent(second)];
  return {
    gap: Math.abs(other.middle - one.middle) - (one.along + other.along) / 2,
    rise: Math.abs((second.y - first.y) * cos - (second.x - first.x) * sin),
    smaller: Math.min(one.size, other.size),
    larger: Math.max(one.size, other.size),
  };
}
