import { Buffer } from "node:buffer";
import { sniffImageType } from "./image_format.ts";

const DATA_URL_PREFIX = /^\s*data:[^,]{0,1024};base64,/i;

// Looks for one bad character, since a pattern for the whole text overflows the stack at 5 MiB.
const NOT_A_DIGIT = /[^A-Za-z0-9+/_-]/;

/**
 * Decodes base64 as tools really send it: perhaps as a data URL, wrapped, URL-safe or unpadded.
 * Anything else gives `undefined`, where `Buffer.from` would skip junk or stop at inner padding.
 */
export function decodeBase64(text: string): Uint8Array | undefined {
  const bytes = Buffer.from(text, "base64");
  if (bytes.toString("base64") === text) return bytes;

  const digits = withoutPadding(text.replace(DATA_URL_PREFIX, "").replace(/\s+/g, ""));
  // A last digit on its own holds six bits, so some of the text has been lost.
  if (digits.length % 4 === 1 || NOT_A_DIGIT.test(digits)) return undefined;
  return Buffer.from(digits, "base64");
}

function withoutPadding(text: string): string {
  if (text.endsWith("==")) return text.slice(0, -2);
  return text.endsWith("=") ? text.slice(0, -1) : text;
}

/** A stretch of base64 inside text. */
export interface Base64Run {
  readonly start: number;
  readonly end: number;
  /** Set when the bytes begin like an image. */
  readonly imageType?: string;
}

/** The shortest run that counts when it is an image or follows `base64,`. */
const SHORTEST = 64;
/** The shortest that counts otherwise. Tokens and keys, which a model may need, are shorter. */
const SHORTEST_UNMARKED = 2048;
const SHORTEST_LINE = 60;
const WRAP_WIDTHS = [SHORTEST_LINE, 64, 76];

const BACKSLASH = 0x5c;
/** PHP's JSON escapes `/`, and that of .NET and Java `+` and `=`. */
const ESCAPED_DIGIT = /\\(?:\/|u002[bf])/iy;
const PADDING = /(?:=|\\u003d){1,2}/iy;
const LINE_BREAK = /\r?\n|(?:\\r)?\\n/y;

/** The URL-safe alphabet counts only for an image. Elsewhere it is a link or a token. */
const IMAGE_START = /iVBORw0KGgo|_9j_|R0lGOD|UklGR/y;

/** Which character codes are digits. */
type Alphabet = ReadonlyArray<boolean>;

const alphabet = (digit: RegExp): Alphabet =>
  Array.from({ length: 128 }, (_, code) => digit.test(String.fromCharCode(code)));

const STANDARD = alphabet(/[A-Za-z0-9+/]/);
const URL_SAFE = alphabet(/[\w-]/);
/** Both of those, and what their escapes are written with. */
const ANY_RUN = alphabet(/[\w+/\\-]/);

/** Finds binary payloads in text, in one pass. A regular expression overflows on a large one. */
export const findBase64Runs = (text: string): ReadonlyArray<Base64Run> => {
  const runs: Array<Base64Run> = [];
  let probeFrom = 0;
  for (let start = 0; start < text.length; start++) {
    if (start >= probeFrom) {
      start = pastShortWords(text, start);
      probeFrom = start + SHORTEST_LINE;
    }
    const standardEnd = endOfRun(text, start, STANDARD);
    const goesOn = (text[standardEnd] === "-" || text[standardEnd] === "_") &&
      lengthOf(IMAGE_START, text, start) > 0;
    const end = goesOn ? Math.max(standardEnd, endOfRun(text, start, URL_SAFE)) : standardEnd;
    if (end === start) {
      // The "n" of an escaped line break is not the start of what follows.
      if (text.charCodeAt(start) === BACKSLASH) start++;
      continue;
    }
    const run = end - start >= SHORTEST ? classifyRun(text, start, end) : undefined;
    if (run) runs.push(run);
    start = end - 1;
  }
  return runs;
};

/** Base64 means nothing to a model, and costs about a token for every two characters. */
export const withoutBase64 = (text: string): string => {
  let at = 0;
  const pieces = findBase64Runs(text).map(({ start, end }) => {
    const piece = `${text.slice(at, start)}[${end - start} characters of base64 left out]`;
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
 * The first place from which a whole line of base64 could follow. It reads back from the end of
 * each such line, so that of ordinary text it sees only one word in about ten.
 */
const pastShortWords = (text: string, from: number): number => {
  let start = from;
  for (let at = start + SHORTEST_LINE - 1; at >= start; at--) {
    if (at >= text.length) return text.length;
    if (isIn(ANY_RUN, text.charCodeAt(at))) continue;
    start = at + 1;
    at = start + SHORTEST_LINE;
  }
  return start;
};

const isIn = (letters: Alphabet, code: number): boolean =>
  code < letters.length && letters[code] === true;

const lengthOf = (sticky: RegExp, text: string, at: number): number => {
  sticky.lastIndex = at;
  return sticky.test(text) ? sticky.lastIndex - at : 0;
};

/** How many characters the digit here takes, or 0 if there is none. */
const digitAt = (text: string, at: number, digits: Alphabet): number => {
  const code = text.charCodeAt(at);
  if (code === BACKSLASH) return lengthOf(ESCAPED_DIGIT, text, at);
  return isIn(digits, code) ? 1 : 0;
};

const endOfRun = (text: string, start: number, letters: Alphabet): number => {
  let end = start;
  for (;;) {
    let digits = 0;
    for (let width; (width = digitAt(text, end, letters)) > 0; end += width) digits++;
    const next = WRAP_WIDTHS.includes(digits) ? end + lengthOf(LINE_BREAK, text, end) : end;
    if (next === end || digitAt(text, next, letters) === 0) break;
    end = next;
  }
  return end - start < SHORTEST ? end : end + lengthOf(PADDING, text, end);
};

const classifyRun = (text: string, start: number, end: number): Base64Run | undefined => {
  const sample = base64Of(text, { start, end: Math.min(end, start + SHORTEST_UNMARKED) });
  const imageType = sniffImageType(Buffer.from(sample.slice(0, 128), "base64"));
  // Hashes, digits and DNA are long too, but lack one of these.
  const mixed = /[a-z]/.test(sample) && /[A-Z]/.test(sample) && /\d/.test(sample);
  const isPayload = imageType !== undefined || text.endsWith("base64,", start) ||
    (mixed && end - start >= SHORTEST_UNMARKED);
  return isPayload ? { start, end, imageType } : undefined;
};
