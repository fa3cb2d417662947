// Shortens what is kept of a response only for the console. The work follows the size of what is
// kept, and not of the whole, since an agent sends all of its history on every turn.
import { asArray, asString, isObject, type JsonObject, mapValues, sizeOfValue } from "../json.ts";
import { notKeptNote } from "../omission_notes.ts";
import { withoutCredentials } from "../responses/input.ts";
import type { ResponseObject } from "../responses/response.ts";
import { abbreviate } from "../text.ts";
import type { HistoryItem, StoredContent } from "./history.ts";

/** A part of a file is of no use, so only its type is kept. */
const shortenText = (text: string, length: number): string => {
  if (text.length <= length) return text;
  const type = /^data:([\w.+-]{1,64}\/[\w.+-]{1,128});base64,/.exec(text)?.[1];
  return type === undefined
    ? `${abbreviate(text, length)}\n${notKeptNote(text.length - length)}`
    : `${type} ${notKeptNote(text.length)}`;
};

/** Cuts each text in a value to `length`. The result may still share memory with the value. */
export const shortenTexts = <A>(value: A, length: number): A => {
  if (typeof value === "string") return shortenText(value, length) as A;
  if (Array.isArray(value)) return asArray(value).map((each) => shortenTexts(each, length)) as A;
  return isObject(value) ? mapValues(value, (each) => shortenTexts(each, length)) as A : value;
};

/** A response whose instructions and tools, which its request chose, take about `size` each. */
export const withShortSettings = (response: ResponseObject, size: number): ResponseObject => ({
  ...response,
  instructions: shortenTexts(response.instructions, size),
  tools: sizeOfValue(response.tools) <= size
    ? response.tools
    : response.tools.map(({ type, name, server_label }) => ({ type, name, server_label })),
});

interface ExcerptItem {
  readonly item: JsonObject;
  /** Set if the item is an outline of one in the store. */
  readonly stored?: StoredContent;
}

/** The newest items of an input, oldest first. */
export interface InputExcerpt {
  readonly items: ReadonlyArray<ExcerptItem>;
  /** How many items came before these. */
  readonly omitted: number;
}

/** An item that does not fit is tried again with its texts cut to each of these lengths. */
const TEXT_LENGTHS = [16_384, 256];

/** The newest items that fit in about `size` characters. */
export const excerptOf = (all: ReadonlyArray<HistoryItem>, size: number): InputExcerpt => {
  const items: Array<ExcerptItem> = [];
  let left = size;
  for (const entry of all.toReversed()) {
    const item = fitted(withoutCredentials(entry.item), left);
    if (item === undefined) break;
    items.push({ item, stored: entry.partial });
    left -= lengthOf(item);
  }
  return { items: items.reverse(), omitted: all.length - items.length };
};

const fitted = (item: JsonObject, size: number): JsonObject | undefined =>
  lengthOf(item) <= size
    ? item
    : TEXT_LENGTHS.map((length) => shortenTexts(item, length)).find((it) => lengthOf(it) <= size);

/** The punctuation around a value in JSON, or the digits of a number. */
const VALUE_LENGTH = 6;

/** About how long a value is as JSON. Unlike `sizeOfValue`, it reads no text. */
export const lengthOf = (value: unknown): number =>
  typeof value === "object" && value !== null
    ? Object.entries(value).reduce((sum, [key, each]) => sum + key.length + lengthOf(each), 2)
    : asString(value).length + VALUE_LENGTH;
