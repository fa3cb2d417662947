// Measures and writes JSON a little at a time, for a value that may be very large.
import { isObject, type JsonObject, stringifyJson } from "./json.ts";

/** In characters. A value that is no longer is written in one piece. */
const PIECE_LENGTH = 256 * 1024;

/** The characters that are counted for a value's punctuation, or for a number. */
const VALUE_LENGTH = 8;

const hasFields = (value: unknown): value is JsonObject =>
  isObject(value) && typeof value.toJSON !== "function";

/** About how many characters a value's JSON has. It stops counting once it has passed `limit`. */
export const jsonLengthUpTo = (value: unknown, limit: number): number => {
  if (typeof value === "string") return VALUE_LENGTH + value.length;
  let length = VALUE_LENGTH;
  if (Array.isArray(value)) {
    for (const item of value) {
      if ((length += jsonLengthUpTo(item, limit - length)) > limit) break;
    }
  } else if (hasFields(value)) {
    for (const key of Object.keys(value)) {
      if ((length += key.length + jsonLengthUpTo(value[key], limit - length)) > limit) break;
    }
  }
  return length;
};

/** Pieces that join to a value's JSON. Each is made when it is asked for, and is valid Unicode. */
export function* jsonPieces(value: unknown): Generator<string> {
  if (jsonLengthUpTo(value, PIECE_LENGTH) <= PIECE_LENGTH) yield stringifyJson(value);
  else if (typeof value === "string") yield* stringPieces(value);
  else if (Array.isArray(value)) yield* listPieces(value);
  else yield* objectPieces(value as JsonObject);
}

/** A surrogate pair that is cut in two is written as two escapes, which are read as one pair. */
function* stringPieces(text: string): Generator<string> {
  yield '"';
  for (let at = 0; at < text.length; at += PIECE_LENGTH) {
    yield JSON.stringify(text.slice(at, at + PIECE_LENGTH)).slice(1, -1);
  }
  yield '"';
}

function* listPieces(items: ReadonlyArray<unknown>): Generator<string> {
  yield "[";
  for (const [at, item] of items.entries()) {
    if (at > 0) yield ",";
    yield* jsonPieces(isWritable(item) ? item : null);
  }
  yield "]";
}

function* objectPieces(object: JsonObject): Generator<string> {
  yield "{";
  for (const [at, key] of Object.keys(object).filter((key) => isWritable(object[key])).entries()) {
    yield `${at > 0 ? "," : ""}${JSON.stringify(key)}:`;
    yield* jsonPieces(object[key]);
  }
  yield "}";
}

const isWritable = (value: unknown): boolean =>
  value !== undefined && typeof value !== "function" && typeof value !== "symbol";
