// Decodes base64, and finds it inside the text of a tool's result.
import { Buffer } from "node:buffer";
import { runSliced, SLICE, type Sliced } from "../slices.ts";
import { sniffImageType } from "./image_format.ts";

const DATA_URL_PREFIX = /^\s*data:[^,]{0,1024};base64,/i;

// Looks for one bad character, since a pattern for the whole text overflows the stack at 5 MiB.
const NOT_A_DIGIT = /[^A-Za-z0-9+/_-]/;

/**
 * Decodes base64 as tools really send it: perhaps as a data URL, wrapped, URL-safe or unpadded.
 * Anything else gives `undefined`, where `Buffer.from` would skip junk or stop at inner padding.
 */
export const decodeBase64 = (text: string): Uint8Array | undefined =>
  runSliced(decodeBase64InSlices(text));

export function* decodeBase64InSlices(text: string): Sliced<Uint8Array | undefined> {
  const base64 = text.replace(DATA_URL_PREFIX, "");
  const bytes = yield* decodeExactBase64(base64);
  if (bytes) return bytes;

  const digits = base64.replace(/\s+/g, "").replace(/==?$/, "");
  // A last digit on its own holds six bits, so some of the text has been lost.
  if (digits.length % 4 === 1 || NOT_A_DIGIT.test(digits)) return undefined;
  return Buffer.from(digits, "base64");
}

/** A multiple of 4 that divides `SLICE`, and small enough to be cheap garbage. */
const PIECE_LENGTH = 64 * 1024;

/** The bytes whose base64 is exactly this text, if there are any. */
export function* decodeExactBase64(text: string): Sliced<Uint8Array | undefined> {
  if (text.length % 4 !== 0) return undefined;
  const bytes = Buffer.allocUnsafe(Buffer.byteLength(text, "base64"));
  for (let at = 0; at < text.length; at += PIECE_LENGTH) {
    if (at > 0 && at % SLICE === 0) yield;
    const piece = text.slice(at, at + PIECE_LENGTH);
    const part = bytes.subarray(at / 4 * 3, (at + PIECE_LENGTH) / 4 * 3);
    const isFilled = part.write(piece, "base64") === part.length;
    if (!isFilled || part.toString("base64") !== piece) return undefined;
  }
  return bytes;
}

/** A stretch of base64 inside text. */
interface Base64Run {
  readonly start: number;
  readonly end: number;
  /** Set when the bytes begin like an image. */
  readonly imageType?: string;
}

/** The shortest run that counts when it is an image or follows `base64,`. */
const MIN_RUN = 64;
/** The shortest other run that counts. Tokens and keys, which a model may need, are shorter. */
const MIN_UNMARKED_RUN = 2048;
const MIN_LINE = 60;
const WRAP_WIDTHS = [MIN_LINE, 64, 76];

const BACKSLASH = 0x5c;
/** PHP escapes `/` in JSON, and .NET and Java escape `+` and `=`. */
const ESCAPED_DIGIT = /\\(?:\/|u002[bf])/iy;
const PADDING = /(?:=|\\u003d){1,2}/iy;
const LINE_BREAK = /\r?\n|(?:\\r)?\\n/y;

/** How images begin. Only these may be URL-safe: other such text is a link or a token. */
const IMAGE_START = /iVBORw0KGgo|_9j_|R0lGOD|UklGR/y;

/** Which character codes are digits. */
type Alphabet = ReadonlyArray<boolean>;

const alphabetOf = (digit: RegExp): Alphabet =>
  Array.from({ length: 128 }, (_, code) => digit.test(String.fromCharCode(code)));

const STANDARD = alphabetOf(/[A-Za-z0-9+/]/);
const URL_SAFE = alphabetOf(/[\w-]/);
/** The digits of both alphabets, and the characters of their JSON escapes. */
const RUN_CHARACTERS = alphabetOf(/[\w+/\\-]/);

/** Finds binary payloads in text, in one pass. A regular expression overflows on a large one. */
export const findBase64Runs = (text: string): ReadonlyArray<Base64Run> => {
  const runs: Array<Base64Run> = [];
  let probeFrom = 0;
  for (let start = 0; start < text.length; start++) {
    if (start >= probeFrom) {
      start = skipShortWords(text, start);
      probeFrom = start + MIN_LINE;
    }
    const standardEnd = endOfRun(text, start, STANDARD);
    const isUrlSafe = (text[standardEnd] === "-" || text[standardEnd] === "_") &&
      matchLength(IMAGE_START, text, start) > 0;
    const end = isUrlSafe ? Math.max(standardEnd, endOfRun(text, start, URL_SAFE)) : standardEnd;
    if (end === start) {
      // The "n" of an escaped line break is not the start of what follows.
      if (text.charCodeAt(start) === BACKSLASH) start++;
      continue;
    }
    const run = end - start >= MIN_RUN ? classifyRun(text, start, end) : undefined;
    if (run) runs.push(run);
    start = end - 1;
  }
  return runs;
};

export const base64Note = (length: number): string => `[${length} characters of base64 left out]`;

/** Replaces base64 with a note. A model cannot read it, and pays a token for two characters. */
export const withoutBase64 = (text: string): string => {
  let at = 0;
  const pieces = findBase64Runs(text).map(({ start, end }) => {
    const piece = text.slice(at, start) + base64Note(end - start);
    at = end;
    return piece;
  });
  return pieces.join("") + text.slice(at);
};

/** A run's base64, with JSON's escapes undone. */
export const base64Of = (text: string, { start, end }: Base64Run): string =>
  text.slice(start, end)
    .replace(/\\u(\w{4})/g, (_, code: string) => String.fromCharCode(parseInt(code, 16)))
    .replace(/\\[rn]?/g, "");

/**
 * Skips to the first position at which a full line of base64 could start. It scans backwards from
 * where that line would end, so in ordinary text it reads only about one word in ten.
 */
const skipShortWords = (text: string, from: number): number => {
  let start = from;
  for (let at = start + MIN_LINE - 1; at >= start; at--) {
    if (at >= text.length) return text.length;
    if (inAlphabet(RUN_CHARACTERS, text.charCodeAt(at))) continue;
    start = at + 1;
    at = start + MIN_LINE;
  }
  return start;
};

const inAlphabet = (alphabet: Alphabet, code: number): boolean =>
  code < alphabet.length && alphabet[code] === true;

const matchLength = (sticky: RegExp, text: string, at: number): number => {
  sticky.lastIndex = at;
  return sticky.test(text) ? sticky.lastIndex - at : 0;
};

/** How many characters the digit here takes, or 0 if there is none. */
const digitWidth = (text: string, at: number, alphabet: Alphabet): number => {
  const code = text.charCodeAt(at);
  if (code === BACKSLASH) return matchLength(ESCAPED_DIGIT, text, at);
  return inAlphabet(alphabet, code) ? 1 : 0;
};

const endOfRun = (text: string, start: number, alphabet: Alphabet): number => {
  let end = start;
  for (;;) {
    let digits = 0;
    for (let width; (width = digitWidth(text, end, alphabet)) > 0; end += width) digits++;
    const next = WRAP_WIDTHS.includes(digits) ? end + matchLength(LINE_BREAK, text, end) : end;
    if (next === end || digitWidth(text, next, alphabet) === 0) break;
    end = next;
  }
  return end - start < MIN_RUN ? end : end + matchLength(PADDING, text, end);
};

const classifyRun = (text: string, start: number, end: number): Base64Run | undefined => {
  const sample = base64Of(text, { start, end: Math.min(end, start + MIN_UNMARKED_RUN) });
  const imageType = sniffImageType(Buffer.from(sample.slice(0, 128), "base64"));
  // Hashes, digits and DNA are long too, but lack one of these.
  const mixed = /[a-z]/.test(sample) && /[A-Z]/.test(sample) && /\d/.test(sample);
  const isPayload = imageType !== undefined || text.endsWith("base64,", start) ||
    (mixed && end - start >= MIN_UNMARKED_RUN);
  return isPayload ? { start, end, imageType } : undefined;
};
