// Reads and measures JSON from other programs. Servers bend their own formats, so `asObject` and
// the readers like it give an empty value in place of one of the wrong type.
import { isSafeNumber } from "lossless-json";
import {
  ExactNumber,
  markNumber,
  stringifyMarked,
  unmarkText,
  unmarkValue,
  type WriteOptions,
} from "./exact_number.ts";

export type JsonObject = Readonly<Record<string, unknown>>;

const isContainer = (value: unknown): value is object =>
  typeof value === "object" && value !== null && !(value instanceof ExactNumber);

export const isObject = (value: unknown): value is JsonObject =>
  isContainer(value) && !Array.isArray(value);

export const asObject = (value: unknown): JsonObject => isObject(value) ? value : {};

export const asArray = (value: unknown): ReadonlyArray<unknown> =>
  Array.isArray(value) ? value : [];

export const asString = (value: unknown): string => typeof value === "string" ? value : "";

/** Gives the nearest ordinary number for an `ExactNumber`, and any other value as it is. */
export const rounded = (value: unknown): unknown =>
  value instanceof ExactNumber ? value.valueOf() : value;

export const asNumber = (value: unknown): number | undefined => {
  const number = rounded(value);
  return typeof number === "number" && Number.isFinite(number) ? number : undefined;
};

/** Chooses the numbers that are read as an `ExactNumber`, by their text. */
type KeepNumber = (text: string) => boolean;

/** The numbers that JavaScript writes in another way, as it writes `1.10` as `1.1`. */
const isRespelled: KeepNumber = (text) => String(Number(text)) !== text;

/** The numbers whose value would change. */
const isRounded: KeepNumber = (text) => isRespelled(text) && !isSafeNumber(text);

/** Only a number of over 15 digits, or with an exponent of three, can be rounded. */
const LONG_NUMBER = /(?:^|[:,[])\s*(-?\d(?:[\d.]{15}|[\d.]{0,14}[eE][+-]?\d{3})[-+.\deE]*)/g;

/** Much faster than `markNumbers`, because it does not ask whether a number is inside a string. */
const mayHoldRounded = (json: string): boolean => {
  LONG_NUMBER.lastIndex = 0;
  for (let match = LONG_NUMBER.exec(json); match !== null; match = LONG_NUMBER.exec(json)) {
    if (isRounded(match[1] ?? "")) return true;
  }
  return false;
};

/** Replaces the chosen numbers in valid JSON with marked strings. */
const markNumbers = (json: string, keep: KeepNumber): string => {
  const token = /"|-?\d[-+.\deE]*/g;
  let marked = "";
  let copied = 0;
  for (let match = token.exec(json); match !== null; match = token.exec(json)) {
    if (match[0] === '"') token.lastIndex = closingQuote(json, match.index) + 1;
    else if (keep(match[0])) {
      marked += json.slice(copied, match.index) + markNumber(match[0]);
      copied = token.lastIndex;
    }
  }
  return copied === 0 ? json : marked + json.slice(copied);
};

/** Replaces the numbers in valid JSON that `JSON.parse` would round with marked strings. */
export const markRoundedNumbers = (json: string): string =>
  mayHoldRounded(json) ? markNumbers(json, isRounded) : json;

type Reviver = (key: string, value: unknown) => unknown;

const parseMarking = (text: string, mark: (json: string) => string, revive?: Reviver): unknown => {
  const value: unknown = JSON.parse(text, revive);
  const marked = mark(text);
  return marked === text ? value : unmarkValue<unknown>(JSON.parse(marked, revive));
};

/** `JSON.parse`, except that a number which it would round becomes an `ExactNumber`. */
export const parseJsonOrThrow = (text: string, revive?: Reviver): unknown =>
  parseMarking(text, markRoundedNumbers, revive);

/** The same, but it gives `undefined` when the text is not JSON. */
export const parseJson = (text: string): unknown => {
  try {
    return parseJsonOrThrow(text);
  } catch {
    return undefined;
  }
};

/** Like `parseJson`, but even `1.0` is an `ExactNumber`, so that it is written back as it came. */
export const parseJsonVerbatim = (text: string): unknown => {
  try {
    return parseMarking(text, (json) => markNumbers(json, isRespelled));
  } catch {
    return undefined;
  }
};

/** `JSON.stringify`, except that it writes an `ExactNumber` digit for digit. */
export const stringifyJson = (value: unknown, options?: WriteOptions): string => {
  const { json, isMarked } = stringifyMarked(value, options);
  return isMarked ? unmarkText(json) : json;
};

/** JSON in which half of a surrogate pair becomes U+FFFD. llama.cpp refuses a request with one. */
export const toWellFormedJson = (value: unknown): string => {
  const json = stringifyJson(value);
  // `JSON.stringify` escapes a surrogate only when it is unpaired.
  return json.includes("\\ud")
    ? json.replace(/\\(?:ud[89a-f]..|[^u])/g, (escape) => escape.length > 2 ? "\uFFFD" : escape)
    : json;
};

/** Leaves out the fields that are `null` or `undefined`: strict servers refuse them. */
export const withoutEmpty = (fields: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

/** Whether `value` nests more than `limit` levels, which could overflow a recursive reader. */
export const nestsDeeperThan = (value: unknown, limit: number): boolean =>
  isContainer(value) &&
  (limit === 0 || Object.values(value).some((child) => nestsDeeperThan(child, limit - 1)));

/** The same check on JSON text, so that a hostile value is rejected before it is built. */
export const textNestsDeeperThan = (text: string, limit: number): boolean => {
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === "}" || char === "]") depth--;
    else if ((char === "{" || char === "[") && ++depth > limit) return true;
  }
  return false;
};

/** Like `parseJson`, but also gives `undefined` when the text nests more than `limit` levels. */
export const parseJsonWithin = (text: string, limit: number): unknown =>
  textNestsDeeperThan(text, limit) ? undefined : parseJson(text);

const closingQuote = (text: string, opening: number): number => {
  for (let at = text.indexOf('"', opening + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
};

/** The bytes charged for each parsed value. A list of `{}` takes twenty times its text's size. */
export const VALUE_SIZE = 64;

const LINE_FEED = 0x0a;
const QUOTE = 0x22;
const COMMA = 0x2c;
const OPEN_ARRAY = 0x5b;
const BACKSLASH = 0x5c;
const OPEN_OBJECT = 0x7b;

const SPECIAL_IN_STRING = ['"', "\\", "\n"];

/**
 * Counts the values in each piece of a JSON text, without parsing it. It counts commas and opening
 * brackets, so it is off by one for the whole and for each empty list or object.
 */
export const valueCounter = (): (piece: string) => number => {
  let state: "between" | "string" | "escape" = "between";
  return (piece) => {
    // Most of a large message is the inside of one string, which `includes` skips much faster.
    if (state === "string" && !SPECIAL_IN_STRING.some((char) => piece.includes(char))) return 0;
    let count = 0;
    let current = state;
    for (let at = 0; at < piece.length; at++) {
      const char = piece.charCodeAt(at);
      // No string holds a line break, so a stray quote in a log line or a comment ends there.
      if (char === LINE_FEED) current = "between";
      else if (current === "escape") current = "string";
      else if (char === QUOTE) current = current === "string" ? "between" : "string";
      else if (current === "string") current = char === BACKSLASH ? "escape" : current;
      else if (char === COMMA || char === OPEN_ARRAY || char === OPEN_OBJECT) count++;
    }
    state = current;
    return count;
  };
};

export const countValues = (text: string): number => valueCounter()(text);

/** One character beyond Latin-1, even an escaped one, makes a string take two bytes a character. */
export const sizeInMemory = (text: string): number =>
  /[\u0100-\uffff]|\\u(?!00)/.test(text) ? text.length * 2 : text.length;
