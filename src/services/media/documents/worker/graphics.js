// @ts-check
// Judges whether a page shows more than text. It looks only at the page's objects, because drawing
// every page of a long scan would take minutes.

/** @import { Pdf } from "./pdfium.js" */

const TEXT = 1;
const PATH = 2;
const FORM = 5;

/** Beside text, graphics that cover less of the page are taken for a logo or for bullets. */
const MIN_SHARE = 0.02;
/** But this many small shapes may be letters, drawn as outlines. */
const MANY_SHAPES = 30;
/** In points. */
const MAX_RULE_WIDTH = 3;
/** A rectangle takes five. */
const MAX_PLAIN_SEGMENTS = 5;

/**
 * @param {Pdf} pdf
 * @param {number} page
 * @param {boolean} hasText
 */
export function showsGraphics(pdf, page, hasText) {
  const { api } = pdf;
  const pageArea = api.FPDF_GetPageWidthF(page) * api.FPDF_GetPageHeightF(page);
  let count = 0;
  let area = 0;
  for (const { object, scale } of objectsOf(pdf, page)) {
    const type = api.FPDFPageObj_GetType(object);
    if (type === TEXT) continue;
    const { width, height } = sizeOf(pdf, object, scale);
    if (type === PATH && api.FPDFPath_CountSegments(object) <= MAX_PLAIN_SEGMENTS) {
      const isRule = Math.min(width, height) <= MAX_RULE_WIDTH;
      const isBackground = width * height > pageArea / 2;
      if (isRule || isBackground || isWhite(pdf, object)) continue;
    }
    area += width * height;
    if (!hasText || ++count >= MANY_SHAPES || area >= pageArea * MIN_SHARE) return true;
  }
  return false;
}

/**
 * The objects of a page, with those of each form (a group of objects) in its place.
 * @param {Pdf} pdf
 * @param {number} parent
 * @returns {Generator<{ object: number, scale: number }>}
 */
function* objectsOf(pdf, parent, isForm = false, scale = 1) {
  const { api, scratch, float } = pdf;
  const count = isForm ? api.FPDFFormObj_CountObjects(parent) : api.FPDFPage_CountObjects(parent);
  for (let at = 0; at < count; at++) {
    const object = (isForm ? api.FPDFFormObj_GetObject : api.FPDFPage_GetObject)(parent, at);
    if (api.FPDFPageObj_GetType(object) === FORM) {
      api.FPDFPageObj_GetMatrix(object, scratch);
      const determinant = float(0) * float(3) - float(1) * float(2);
      yield* objectsOf(pdf, object, true, scale * Math.sqrt(Math.abs(determinant)));
    } else yield { object, scale };
  }
}

/**
 * @param {Pdf} pdf
 * @param {number} object
 * @param {number} scale
 */
function sizeOf({ api, scratch, float }, object, scale) {
  api.FPDFPageObj_GetBounds(object, scratch, scratch + 4, scratch + 8, scratch + 12);
  return { width: (float(2) - float(0)) * scale, height: (float(3) - float(1)) * scale };
}

/**
 * Whether a path is filled with white and has no outline.
 * @param {Pdf} pdf
 * @param {number} path
 */
function isWhite({ api, scratch, view }, path) {
  api.FPDFPath_GetDrawMode(path, scratch, scratch + 4);
  const hasOutline = view(scratch, 8).readInt32LE(4) !== 0;
  return !hasOutline &&
    api.FPDFPageObj_GetFillColor(path, scratch, scratch + 4, scratch + 8, scratch + 12) &&
    [0, 4, 8].every((at) => view(scratch, 12).readInt32LE(at) === 255);
}
