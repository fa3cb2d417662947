// Reads values as models write them, in JSON, in Python or in Gemma's notation, and gives them as
// JSON text. A number is never converted, so it keeps its digits.
import { asString, parseJson } from "../../../json.ts";
import { Reader } from "./reader.ts";

/** An object's keys, each with its value as JSON text. */
export type Fields = Map<string, string>;

/** Far past any real call, and far below what overflows the stack. */
const MAX_DEPTH = 64;

const CONSTANTS = new Map([
  ["true", "true"],
  ["True", "true"],
  ["false", "false"],
  ["False", "false"],
  ["null", "null"],
  ["None", "null"],
]);

const SCALAR = /[\w.+-]*/y;
const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;

/** Gemma's strings, which have no escapes. */
const RAW_QUOTES = ['<|"|>', "<escape>"];
const QUOTES = ['"', "'", '"""', "'''", ...RAW_QUOTES];
const UNESCAPED = /[^"'\\]*/y;

export const objectOf = (fields: Fields): string =>
  `{${Array.from(fields, ([key, value]) => `${JSON.stringify(key)}:${value}`).join(",")}}`;

/** The value that is the whole of `text`. */
export const parseLiteral = (text: string): string | undefined => {
  const reader = new Reader(text, 0, true);
  const value = readLiteral(reader);
  return reader.isAtEnd() ? value : undefined;
};

export const readLiteral = (reader: Reader, depth = 0): string | undefined => {
  reader.skipSpace();
  const first = reader.peek();
  if (depth > MAX_DEPTH) return undefined;
  if (first === "{") {
    reader.at++;
    const fields = readFields(reader, "}", () => readLiteral(reader, depth + 1));
    return fields && objectOf(fields);
  }
  if (first === "[") {
    reader.at++;
    const items = readList(reader, "]", () => readLiteral(reader, depth + 1));
    return items && `[${items.join(",")}]`;
  }
  const scalar = reader.takeRun(SCALAR);
  if (scalar !== "") return NUMBER.test(scalar) ? scalar : CONSTANTS.get(scalar);
  const text = readString(reader);
  return text === undefined ? undefined : JSON.stringify(text);
};

/** Reads items with commas between them, up to and including `close`. */
export const readList = <A>(
  reader: Reader,
  close: string,
  readItem: () => A | undefined,
): Array<A> | undefined => {
  const items: Array<A> = [];
  while (!reader.take(close)) {
    const item = readItem();
    if (item === undefined) return undefined;
    items.push(item);
    if (!reader.take(",")) return reader.take(close) ? items : undefined;
  }
  return items;
};

/** Reads `key: value` or `key=value` pairs, up to and including `close`. */
export const readFields = (
  reader: Reader,
  close: string,
  readValue: (key: string) => string | undefined,
): Fields | undefined => {
  const pairs = readList(reader, close, () => {
    const key = reader.takeName() || readString(reader);
    if (key === undefined || reader.takeOneOf([":", "="]) === undefined) return undefined;
    const value = readValue(key);
    return value === undefined ? undefined : [key, value] as const;
  });
  const fields = new Map(pairs);
  // A key that comes twice has two readings.
  return fields.size === pairs?.length ? fields : undefined;
};

const readString = (reader: Reader): string | undefined => {
  const quote = reader.takeOneOf(QUOTES);
  if (quote === undefined) return undefined;
  const start = reader.at;
  const isRaw = RAW_QUOTES.includes(quote);
  if (!(isRaw ? reader.skipTo(quote) : skipToUnescaped(reader, quote))) return undefined;
  const text = reader.text.slice(start, reader.at);
  reader.at += quote.length;
  return isRaw ? text : unescape(text);
};

const skipToUnescaped = (reader: Reader, quote: string): boolean => {
  for (reader.takeRun(UNESCAPED); !reader.sees(quote); reader.takeRun(UNESCAPED)) {
    const char = reader.peek();
    if (char === "") return false;
    reader.at = Math.min(reader.at + (char === "\\" ? 2 : 1), reader.text.length);
  }
  return true;
};

/** Allows JSON's escapes, Python's `\'` and raw line breaks. Any other escape would be a guess. */
const unescape = (text: string): string | undefined => {
  const asJson = text.replace(/\\.|["\n\r\t]/gs, (match) => {
    if (match === "\\'") return "'";
    return match.length === 2 ? match : JSON.stringify(match).slice(1, -1);
  });
  const value = parseJson(`"${asJson}"`);
  return value === undefined ? undefined : asString(value);
};
