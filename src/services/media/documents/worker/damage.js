// @ts-check
// Looks for missing parts of a file. PDFium shows what it can of a damaged PDF, as a viewer should,
// and does not say that there was more.
import { inflateRawSync, inflateSync } from "node:zlib";

/**
 * A whole file has no object after its last end marker. It may have earlier markers, and padding.
 * @param {Buffer} file
 */
export function isCut(file) {
  const end = Math.max(file.lastIndexOf("%%EOF"), file.lastIndexOf("startxref"));
  return end === -1 || /\d\s+obj\b/.test(file.toString("latin1", end));
}

/**
 * Whether a stream that the text depends on is damaged or gone. A damaged image is let pass.
 * @param {Buffer} file
 * @param {boolean} isEncrypted
 */
export function hasLostText(file, isEncrypted) {
  let structure = "";
  let at = 0;
  for (const { start, end } of streamsOf(file)) {
    const before = file.toString("latin1", at, start);
    const dictionary = before.slice(before.lastIndexOf("obj"));
    if (!isEncrypted && isDeflatedText(dictionary) && !inflates(file.subarray(start, end))) {
      return true;
    }
    structure += before;
    at = end;
  }
  structure += file.toString("latin1", at);
  return structure.split("endobj").some(isHeadless) || lacksContents(structure);
}

/**
 * Whether an object ends as a stream but does not start as one.
 * @param {string} object
 */
const isHeadless = (object) =>
  object.trimEnd().endsWith("endstream") && /\d\s+obj\b/.test(object) &&
  !/(?<!end)stream/.test(object);

/** @param {Buffer} file */
function* streamsOf(file) {
  for (let at = file.indexOf("stream"); at !== -1; at = file.indexOf("stream", at + 6)) {
    const lineEnd = /^(\r\n?|\n)/.exec(file.toString("latin1", at + 6, at + 8))?.[0];
    if (!lineEnd || !/>>\s*$/.test(file.toString("latin1", Math.max(at - 16, 0), at))) continue;
    const start = at + 6 + lineEnd.length;
    const end = file.indexOf("endstream", start);
    if (end === -1) return;
    yield { start, end };
    at = end;
  }
}

/** Marks a group of a page's objects, a stream of packed objects, or a font. */
const TEXT_STREAM = /\/(Form|ObjStm|Length1|Type1C|CIDFontType0C)\b/;

/**
 * The dictionary of a page's contents, or of a font's table of Unicode, has no name to mark it.
 * @param {string} dictionary
 */
const isDeflatedText = (dictionary) =>
  /\/Filter\s*(\[\s*)?\/FlateDecode/.test(dictionary) &&
  (TEXT_STREAM.test(dictionary) || !/\/(?!(Length|Filter|FlateDecode)\b)/.test(dictionary));

/** A longer stream is left to PDFium, and to the bound on its memory. */
const INFLATION = { maxOutputLength: 32 * 2 ** 20 };

/** @param {Buffer} data */
function inflates(data) {
  if (data.length <= "\r\n".length) return true;
  const code = errorOf(() => inflateSync(data, INFLATION));
  // Some producers leave out the checksum at the end.
  const rest = code === "Z_BUF_ERROR"
    ? errorOf(() => inflateRawSync(data.subarray(2), INFLATION))
    : code;
  return !rest?.startsWith("Z_");
}

/** @param {() => unknown} run */
function errorOf(run) {
  try {
    run();
  } catch (error) {
    return /** @type {NodeJS.ErrnoException} */ (error).code;
  }
}

/**
 * Whether a page names contents that the file does not have. Objects that are packed into streams
 * cannot be seen from here, so a file that has any passes.
 * @param {string} structure The file without the data of its streams.
 */
function lacksContents(structure) {
  if (structure.includes("/ObjStm")) return false;
  const numbers = (/** @type {string} */ text, /** @type {RegExp} */ pattern) =>
    Array.from(text.matchAll(pattern), ([, number]) => Number(number));
  const present = new Set(numbers(structure, /(?<!\d)(\d+)\s+\d+\s+obj/g));
  return (structure.match(/\/Contents\s*(\[[\d\sR]*\]|\d+\s+\d+\s+R)/g) ?? [])
    .some((entry) => numbers(entry, /(\d+)\s+\d+\s+R/g).some((number) => !present.has(number)));
}
