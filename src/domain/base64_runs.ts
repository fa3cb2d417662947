import { sniffImageType } from "./media_type.ts";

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
const WRAP_WIDTHS = [60, 64, 76];

const BACKSLASH = 0x5c;
/** PHP's JSON escapes `/`, and that of .NET and Java `+` and `=`. */
const ESCAPED_DIGIT = /\\(?:\/|u002[bf])/iy;
const PADDING = /(?:=|\\u003d){1,2}/iy;
const LINE_BREAK = /\r?\n|(?:\\r)?\\n/y;

/** By character code: both the standard and the URL-safe alphabet. */
const IS_DIGIT = Array.from(
  { length: 128 },
  (_, code) => /[\w+/-]/.test(String.fromCharCode(code)),
);

/** Finds binary payloads in text, in one pass. A regular expression overflows on a large one. */
export const findBase64Runs = (text: string): ReadonlyArray<Base64Run> => {
  const runs: Array<Base64Run> = [];
  for (let start = 0; start < text.length; start++) {
    if (digitAt(text, start) === 0) {
      // The "n" of an escaped line break is not the start of what follows.
      if (text.charCodeAt(start) === BACKSLASH) start++;
      continue;
    }
    const end = endOfRun(text, start);
    const run = end - start >= SHORTEST ? judge(text, start, end) : undefined;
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

const lengthOf = (sticky: RegExp, text: string, at: number): number => {
  sticky.lastIndex = at;
  return sticky.test(text) ? sticky.lastIndex - at : 0;
};

/** How many characters the digit here takes, or 0 if there is none. */
const digitAt = (text: string, at: number): number => {
  const code = text.charCodeAt(at);
  if (code === BACKSLASH) return lengthOf(ESCAPED_DIGIT, text, at);
  return code < IS_DIGIT.length && IS_DIGIT[code] ? 1 : 0;
};

const endOfRun = (text: string, start: number): number => {
  let end = start;
  for (;;) {
    let digits = 0;
    for (let width; (width = digitAt(text, end)) > 0; end += width) digits++;
    const next = WRAP_WIDTHS.includes(digits) ? end + lengthOf(LINE_BREAK, text, end) : end;
    if (next === end || digitAt(text, next) === 0) break;
    end = next;
  }
  return end - start < SHORTEST ? end : end + lengthOf(PADDING, text, end);
};

const judge = (text: string, start: number, end: number): Base64Run | undefined => {
  const sample = base64Of(text, { start, end: Math.min(end, start + SHORTEST_UNMARKED) });
  const imageType = sniffImageType(Buffer.from(sample.slice(0, 128), "base64"));
  // Hashes, digits and DNA are long too, but lack one of these.
  const mixed = /[a-z]/.test(sample) && /[A-Z]/.test(sample) && /\d/.test(sample);
  const isPayload = imageType !== undefined || text.endsWith("base64,", start) ||
    (mixed && end - start >= SHORTEST_UNMARKED);
  return isPayload ? { start, end, imageType } : undefined;
};
