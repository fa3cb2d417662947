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

const isDigit = (code: number): boolean =>
  (code >= 97 && code <= 122) || (code >= 65 && code <= 90) || (code >= 47 && code <= 57) ||
  code === 43;

/** Finds binary payloads in text, in one pass. A regular expression overflows on a large one. */
export const findBase64Runs = (text: string): ReadonlyArray<Base64Run> => {
  const runs: Array<Base64Run> = [];
  for (let start = 0; start < text.length; start++) {
    if (!isDigit(text.charCodeAt(start))) continue;
    const end = endOfRun(text, start);
    const run = end - start >= SHORTEST ? judge(text, start, end) : undefined;
    if (run) runs.push(run);
    start = end;
  }
  return runs;
};

/** Base64 means nothing to a model, and costs about a token for every two characters. */
export const withoutBase64 = (text: string): string => {
  let at = 0;
  const pieces = findBase64Runs(text).map((run) => {
    const piece = `${text.slice(at, run.start)}[${
      run.end - run.start
    } characters of base64 left out]`;
    at = run.end;
    return piece;
  });
  return pieces.join("") + text.slice(at);
};

/** A run's base64, without the line breaks that JSON spells as escapes. */
export const base64Of = (text: string, { start, end }: Base64Run): string =>
  text.slice(start, end).replace(/\\[rn]/g, "");

const endOfRun = (text: string, start: number): number => {
  let end = start;
  for (let line = start;;) {
    while (isDigit(text.charCodeAt(end))) end++;
    const next = WRAP_WIDTHS.includes(end - line) ? end + lineBreakAt(text, end) : end;
    if (next === end || !isDigit(text.charCodeAt(next))) break;
    line = end = next;
  }
  return end + (text.startsWith("==", end) ? 2 : text[end] === "=" ? 1 : 0);
};

const lineBreakAt = (text: string, at: number): number =>
  ["\n", "\r\n", "\\n", "\\r\\n"].find((end) => text.startsWith(end, at))?.length ?? 0;

const judge = (text: string, start: number, end: number): Base64Run | undefined => {
  const sample = base64Of(text, { start, end: Math.min(end, start + SHORTEST_UNMARKED) });
  const imageType = sniffImageType(Buffer.from(sample.slice(0, 128), "base64"));
  // Hashes, digits and DNA are long too, but lack one of these.
  const mixed = /[a-z]/.test(sample) && /[A-Z]/.test(sample) && /\d/.test(sample);
  const isPayload = imageType !== undefined || text.endsWith("base64,", start) ||
    (mixed && end - start >= SHORTEST_UNMARKED);
  return isPayload ? { start, end, imageType } : undefined;
};
