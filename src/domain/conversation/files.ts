// Finds and replaces the files in a model's context. Apart from its images, they are in its file
// parts and in the items that it passes on unread, and they are sent exactly as they came.
import { isObject, type JsonObject, mapValues } from "../json.ts";
import { FILE_FIELDS } from "../media/inline_files.ts";
import {
  changeNote,
  type Entry,
  type ModelContext,
  noteMessage,
  type Part,
  partsOf,
} from "./context.ts";

const FILE_EXPIRED = changeNote("A file was here, and is no longer kept.");

/** Gives the text to put in a field that may hold a file, or `undefined` if its file is gone. */
type Replacement = (text: string, field: string) => string | undefined;

/** A context with its files replaced. A note takes the place of whatever has lost its file. */
export const replaceFiles = (context: ModelContext, replacement: Replacement): ModelContext =>
  context.map((entry): Entry => {
    if (entry._tag === "Opaque") {
      const item = replaceIn(entry.item, replacement);
      return item
        ? { ...entry, item: { ...item, type: entry.item.type } }
        : noteMessage(FILE_EXPIRED);
    }
    if (!("parts" in entry) || !partsOf(entry).some(({ _tag }) => _tag === "File")) return entry;
    const replace = (part: Part): Part => {
      if (part._tag !== "File") return part;
      const file = replaceIn(part.file, replacement);
      return file ? { ...part, file } : FILE_EXPIRED;
    };
    return { ...entry, parts: entry.parts.map(replace) };
  });

/** The text of each field that may hold a file. */
export const fileTexts = (context: ModelContext): ReadonlyArray<string> => {
  const texts: Array<string> = [];
  replaceFiles(context, (text) => {
    texts.push(text);
    return text;
  });
  return texts;
};

const replaceIn = (object: JsonObject, replacement: Replacement): JsonObject | undefined => {
  const gone: Array<string> = [];
  const replace = (value: unknown, field: string): unknown => {
    if (isObject(value)) return mapValues(value, replace);
    if (Array.isArray(value)) return value.map((element) => replace(element, ""));
    if (typeof value !== "string" || !FILE_FIELDS.includes(field)) return value;
    const text = replacement(value, field);
    if (text === undefined) gone.push(field);
    return text;
  };
  const replaced = mapValues(object, replace);
  return gone.length === 0 ? replaced : undefined;
};
