// Numbers that JavaScript would change, such as a 64-bit id. Node 20's `JSON` can neither show a
// number's digits nor write given ones, so such a number passes through it as a marked string.
// The parsers that libraries offer take many times its time and memory over a long string.
import { isSafeNumber } from "lossless-json";
import { closingQuote } from "./json_text.ts";
import { newMark } from "./text.ts";

let timesRounded = 0;

/**
 * A number with the digits that it was written in. To code that does not know this class,
 * `JSON.stringify` included, it is the nearest ordinary number.
 */
export class ExactNumber extends Number {
  readonly text: string;

  constructor(text: string) {
    super(text);
    this.text = text;
  }

  override toString(): string {
    return this.text;
  }

  toJSON(): number {
    timesRounded++;
    return this.valueOf();
  }
}

const MARK = newMark();
const MARKED_NUMBER = new RegExp(`"${MARK}([-+.\\deE]+)"`, "g");

/** Chooses the numbers that are read as an `ExactNumber`, by their text. */
type KeepNumber = (text: string) => boolean;

/** The numbers that JavaScript writes in another way, as it writes `1.10` as `1.1`. */
const isRespelled: KeepNumber = (text) => String(Number(text)) !== text;

/** The numbers whose value would change. They have over 15 digits, or an exponent of three. */
const isRounded: KeepNumber = (text) =>
  (text.length > 15 || /e[+-]?\d{3}/i.test(text)) && isRespelled(text) && !isSafeNumber(text);

const [QUOTE, MINUS, ZERO, NINE] = [0x22, 0x2d, 0x30, 0x39];
const NUMBER = /[-+.\deE]+/y;

/** Replaces the chosen numbers in valid JSON with marked strings. */
const markNumbers = (json: string, keep: KeepNumber): string => {
  let marked = "";
  let copied = 0;
  for (let at = 0; at < json.length; at++) {
    const char = json.charCodeAt(at);
    if (char === QUOTE) at = closingQuote(json, at);
    else if (char === MINUS || (char >= ZERO && char <= NINE)) {
      NUMBER.lastIndex = at;
      NUMBER.test(json);
      const number = json.slice(at, NUMBER.lastIndex);
      if (keep(number)) {
        marked += `${json.slice(copied, at)}"${MARK}${number}"`;
        copied = at + number.length;
      }
      at += number.length - 1;
    }
  }
  return copied === 0 ? json : marked + json.slice(copied);
};

/** Finds what may be such a number. Only in long JSON is it faster to skip over the strings. */
const LONG_NUMBER = /(?:^|[:,[])\s*-?\d(?:[\d.]{15}|[\d.]{0,14}[eE][+-]?\d{3})/;
const LONG_JSON = 4096;

/** Replaces the numbers in valid JSON that `JSON.parse` would round with marked strings. */
export const markRoundedNumbers = (json: string): string =>
  json.length < LONG_JSON && !LONG_NUMBER.test(json) ? json : markNumbers(json, isRounded);

/** The same for every number that `JSON.stringify` would not write back as it came. */
export const markRespelledNumbers = (json: string): string => markNumbers(json, isRespelled);

/** Turns the marked strings in JSON text back into numbers. */
export const unmarkText = (json: string): string => json.replace(MARKED_NUMBER, "$1");

/** Turns the marked strings in a value that has just been parsed into `ExactNumber`s, in place. */
export const unmarkValue = <A>(value: A): A => {
  const root = { value };
  // It does not recurse, because depth is checked only after parsing.
  const holders: Array<Record<string, unknown>> = [root];
  for (let holder = holders.pop(); holder !== undefined; holder = holders.pop()) {
    for (const key of Object.keys(holder)) {
      const child = holder[key];
      if (typeof child === "string" && child.startsWith(MARK)) {
        holder[key] = new ExactNumber(child.slice(MARK.length));
      } else if (typeof child === "object" && child !== null) {
        holders.push(child as Record<string, unknown>);
      }
    }
  }
  return root.value;
};

export interface WriteOptions {
  readonly indent?: number;
  /** Like the replacer of `JSON.stringify`. It may be called twice for each value. */
  readonly replace?: (key: string, value: unknown) => unknown;
}

/** Writes JSON with each `ExactNumber` as a marked string, and says whether there was any. */
export const stringifyMarked = (
  value: unknown,
  { indent, replace }: WriteOptions = {},
): { readonly json: string; readonly isMarked: boolean } => {
  // Most values hold none, and a replacer would make them several times slower to write.
  const before = timesRounded;
  const json = JSON.stringify(value, replace, indent);
  if (timesRounded === before) return { json, isMarked: false };

  function mark(this: Record<string, unknown>, key: string, child: unknown) {
    const original = this[key];
    if (original instanceof ExactNumber) return MARK + original.text;
    return replace ? replace(key, child) : child;
  }
  return { json: JSON.stringify(value, mark, indent), isMarked: true };
};
