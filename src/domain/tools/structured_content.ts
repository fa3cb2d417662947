// Adds to a result's text the part of its `structuredContent` that the text does not hold. MCP asks
// servers to put the same data in both, but many write only a summary as text.
import {
  asObject,
  isObject,
  type JsonObject,
  mapValues,
  parseJsonWithin,
  stringifyJson,
} from "../json.ts";
import { jsonLengthUpTo } from "../json_pieces.ts";
import { countValues } from "../json_text.ts";
import { isForUser } from "./audience.ts";
import { type ContentBlock, excludesModel, readBlock, type ToolResult } from "./result.ts";

/** How deep in `structuredContent` a copy of the text is looked for. */
const MAX_SEARCH_DEPTH = 4;
const MAX_JSON_DEPTH = 128;

const FOR_USER = "[for the user only]";

/** A shorter value is cheaper to repeat than to refer to. */
const MIN_REFERRED_LENGTH = 80;

/** Text with far more values than the structured content is no copy of it, and is not parsed. */
const maxValuesToParse = (structured: string) => 2 * countValues(structured) + 1000;

/**
 * A result with no text is left as it is, since `decodeBlocks` shows its structured content. Blocks
 * that are only for the user count as shown, so that no copy of one reaches the model.
 */
export const withStructuredText = (result: ToolResult): ToolResult => {
  const { blocks, structured } = result;
  const texts = blocks.flatMap((block) => block._tag === "Text" ? block.text || [] : []);
  if (structured === undefined || (texts.length === 0 && !blocks.some(isForUser))) return result;
  const json = stringifyJson(structured);
  if (json === "{}" || texts.includes(json)) return result;

  const mayParse = countValues(texts.join("\n")) <= maxValuesToParse(json);
  const shown = shownIn(blocks, mayParse ? jsonInTexts(texts) : []);
  if (isShown(structured, shown, MAX_SEARCH_DEPTH)) return result;
  const hidden = textsIn(blocks.filter(isForUser));
  for (const shared of textsIn(blocks.filter((block) => !isForUser(block)))) hidden.delete(shared);
  const text = stringifyJson(withoutShown(structured, shown, MAX_SEARCH_DEPTH), {
    replace: (_, value) => {
      if (typeof value === "string" && value !== "" && hidden.has(value.trim())) return FOR_USER;
      if (isObject(value) && excludesModel(value.annotations)) return FOR_USER;
      return shown.blobs.has(value) ? "[attached]" : value;
    },
  });
  return { ...result, blocks: [...blocks, { _tag: "Text", text }] };
};

/** What the blocks of a result already show. */
interface Shown {
  /** Each text, trimmed, and the address of each link. */
  readonly texts: ReadonlySet<string>;
  readonly blobs: ReadonlySet<unknown>;
  /** The JSON in the texts and the objects and lists just inside it, in `canonical` form. */
  readonly values: ReadonlySet<string>;
  /** Each field of the objects among that JSON, as a pair in `canonical` form. */
  readonly fields: ReadonlySet<string>;
}

const textsIn = (blocks: ReadonlyArray<ContentBlock>): Set<string> =>
  new Set(blocks.flatMap((block) => {
    if (block._tag === "Link") return block.uri;
    return block._tag === "Text" ? block.text.trim() : [];
  }));

const shownIn = (blocks: ReadonlyArray<ContentBlock>, values: ReadonlyArray<unknown>): Shown => ({
  texts: textsIn(blocks),
  blobs: new Set(blocks.flatMap((block) => block._tag === "Blob" ? block.base64 : [])),
  values: new Set([...values, ...values.flatMap(childrenOf).filter(hasChildren)].map(canonical)),
  fields: new Set(values.filter(isObject).flatMap(Object.entries).map(canonical)),
});

const childrenOf = (value: unknown): ReadonlyArray<unknown> =>
  Array.isArray(value) ? value : Object.values(asObject(value));

const hasChildren = (value: unknown): boolean => childrenOf(value).length > 0;

/** JSON that is the same for equal values, however they were formatted and ordered. */
const canonical = (value: unknown): string =>
  stringifyJson(value, { replace: (_, child) => isObject(child) ? sortedByKey(child) : child });

const sortedByKey = (object: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(object).sort(([a], [b]) => a < b ? -1 : 1));

const jsonInTexts = (texts: ReadonlyArray<string>): ReadonlyArray<unknown> => {
  const whole = texts.length > 1 ? parse(texts.join("")) : [];
  return [...whole.filter(hasChildren), ...texts.flatMap(jsonInText)];
};

/** The JSON that a text is, or that it has among prose, or that it has on each line. */
const jsonInText = (text: string): ReadonlyArray<unknown> => {
  const between = (open: string, close: string) =>
    text.includes(open) ? text.slice(text.indexOf(open), text.lastIndexOf(close) + 1) : "";
  const whole = parse(text);
  if (whole.length > 0) return whole;
  const embedded = [between("{", "}"), between("[", "]")].flatMap(parse);
  return [...embedded, ...(text.match(/^[[{].*[\]}]$/gm) ?? []).flatMap(parse)];
};

const parse = (text: string): ReadonlyArray<unknown> => {
  const value = /^\s*[-\d"[{tf]/.test(text) ? parseJsonWithin(text, MAX_JSON_DEPTH) : undefined;
  return value === undefined ? [] : [value];
};

const isShownWhole = (value: unknown, { texts, blobs, values }: Shown): boolean =>
  blobs.has(value) || (typeof value === "string" && texts.has(value.trim())) ||
  (values.size > 0 && values.has(canonical(value)));

const isShown = (value: unknown, shown: Shown, depth: number): boolean => {
  if (isShownWhole(value, shown)) return true;
  if (depth === 0 || !hasChildren(value)) return false;
  const isChildShown = (child: unknown) => isShown(child, shown, depth - 1);
  // Python's SDK writes a list as one block for each item that is not `None`.
  if (!isObject(value)) {
    return childrenOf(value).every((item) => item === null || isChildShown(item));
  }
  if (isCopyOfBlock(value, shown)) return true;
  // A lone field is a wrapper, such as `result`. Among several, a short value needs its name.
  const fields = Object.entries(value);
  return fields.every((field) =>
    (shown.fields.size > 0 && shown.fields.has(canonical(field))) ||
    ((fields.length === 1 || typeof field[1] === "string" || hasChildren(field[1])) &&
      isChildShown(field[1]))
  );
};

const BLOCK_FIELDS = [
  "type",
  "text",
  "data",
  "mimeType",
  "resource",
  "uri",
  "name",
  "annotations",
  "_meta",
];

const LINK_FIELDS = [...BLOCK_FIELDS, "title", "description", "size", "icons"];

/** Some servers repeat their content blocks as they are. */
const isCopyOfBlock = (value: JsonObject, { texts, blobs }: Shown): boolean => {
  const known = value.type === "resource_link" ? LINK_FIELDS : BLOCK_FIELDS;
  // Python's SDK writes each field that is not set as `null`.
  if (!Object.keys(value).every((name) => value[name] === null || known.includes(name))) {
    return false;
  }
  const block = readBlock(value);
  if (block._tag === "Blob") return blobs.has(block.base64);
  return block._tag !== "Omitted" &&
    texts.has(block._tag === "Link" ? block.uri : block.text.trim());
};

/** `jsonLengthUpTo` gives up to four times the real length, and spares writing out a large value. */
const SURELY_LONG = 5 * MIN_REFERRED_LENGTH;

const isShort = (value: unknown): boolean =>
  jsonLengthUpTo(value, SURELY_LONG) <= SURELY_LONG &&
  stringifyJson(value).length < MIN_REFERRED_LENGTH;

/** Replaces each long part that is already shown with a reference to it. */
const withoutShown = (value: unknown, shown: Shown, depth: number): unknown => {
  if (value === undefined || shown.blobs.has(value)) return value;
  if (isShort(value)) return value;
  if (isShownWhole(value, shown)) return "[shown above]";
  if (depth === 0) return value;
  const shorten = (child: unknown) => withoutShown(child, shown, depth - 1);
  if (Array.isArray(value)) return value.map(shorten);
  return isObject(value) ? mapValues(value, shorten) : value;
};
