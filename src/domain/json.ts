// Reads and writes the JSON of other programs. Servers bend their own formats, so `asObject` and
// the readers like it give an empty value in place of one of the wrong type.
import {
  ExactNumber,
  markRespelledNumbers,
  markRoundedNumbers,
  stringifyMarked,
  unmarkText,
  unmarkValue,
  type WriteOptions,
} from "./exact_number.ts";
import { textNestsDeeperThan, VALUE_SIZE } from "./json_text.ts";

export type JsonObject = Readonly<Record<string, unknown>>;

const isContainer = (value: unknown): value is object =>
  typeof value === "object" && value !== null && !(value instanceof ExactNumber);

export const isObject = (value: unknown): value is JsonObject =>
  isContainer(value) && !Array.isArray(value);

export const asObject = (value: unknown): JsonObject => isObject(value) ? value : {};

export const asArray = (value: unknown): ReadonlyArray<unknown> =>
  Array.isArray(value) ? value : [];

export const asObjects = (value: unknown): ReadonlyArray<JsonObject> =>
  asArray(value).map(asObject);

export const asString = (value: unknown): string => typeof value === "string" ? value : "";

/** Gives the nearest ordinary number for an `ExactNumber`, and any other value as it is. */
export const rounded = (value: unknown): unknown =>
  value instanceof ExactNumber ? value.valueOf() : value;

export const asNumber = (value: unknown): number | undefined => {
  const number = rounded(value);
  return typeof number === "number" && Number.isFinite(number) ? number : undefined;
};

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
    return parseMarking(text, markRespelledNumbers);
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
export const toWellFormedJson = (value: unknown, replace?: WriteOptions["replace"]): string => {
  const json = stringifyJson(value, { replace });
  // `JSON.stringify` escapes a surrogate only when it is unpaired.
  return json.includes("\\ud")
    ? json.replace(/\\(?:ud[89a-f]..|[^u])/g, (escape) => escape.length > 2 ? "\uFFFD" : escape)
    : json;
};

/** Unlike an assignment, this keeps a property that is named `__proto__`. */
export const mapValues = (
  object: JsonObject,
  f: (value: unknown, key: string) => unknown,
): JsonObject =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, f(value, key)]));

/** A copy for an application's code, in which each `ExactNumber` is the nearest ordinary number. */
export const withPlainNumbers = (object: JsonObject): JsonObject => mapValues(object, plainCopy);

const plainCopy = (value: unknown): unknown => {
  if (Array.isArray(value)) return value.map(plainCopy);
  return isObject(value) ? withPlainNumbers(value) : rounded(value);
};

/** Leaves out the fields that are `null` or `undefined`: strict servers refuse them. */
export const withoutEmpty = (fields: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

/** Whether `value` nests more than `limit` levels, which could overflow a recursive reader. */
export const nestsDeeperThan = (value: unknown, limit: number): boolean =>
  isContainer(value) &&
  (limit === 0 || Object.values(value).some((child) => nestsDeeperThan(child, limit - 1)));

/** Estimates the bytes that a parsed value takes. A character beyond Latin-1 doubles a string. */
export const sizeOfValue = (value: unknown): number => {
  if (typeof value === "string") return value.length * (/[\u0100-\uffff]/.test(value) ? 2 : 1);
  if (!isContainer(value)) return 0;
  return Object.values(value).reduce<number>((sum, each) => sum + sizeOfValue(each), VALUE_SIZE);
};

/** Like `parseJson`, but also gives `undefined` when the text nests more than `limit` levels. */
export const parseJsonWithin = (text: string, limit: number): unknown =>
  textNestsDeeperThan(text, limit) ? undefined : parseJson(text);
