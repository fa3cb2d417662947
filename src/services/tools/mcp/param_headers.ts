// In the current revision, a tool's schema may mark arguments with `x-mcp-header`. Over HTTP they are
// repeated as headers, for proxies to route by. The SDK does this only in its own, stricter calls.
import type { HeaderMap } from "../../../domain/headers.ts";
import { asObject, isObject, type JsonObject } from "../../../domain/json.ts";

const MARK = "x-mcp-header";

const HEADER_TOKEN = /^[!#$%&'*+.^_`|~\w-]+$/;
const MARKABLE_TYPES: ReadonlyArray<unknown> = ["string", "integer", "boolean"];

/** Keywords whose values are data, and those whose values are schemas by name. */
const DATA_KEYWORDS = ["const", "default", "enum", "examples"];
const MAP_KEYWORDS = ["$defs", "definitions", "dependentSchemas", "patternProperties"];

interface Mark {
  readonly schema: JsonObject;
  /** The keys that lead to the argument. A mark in a list or a choice has none. */
  readonly path?: ReadonlyArray<string>;
}

/** This recurses, so the caller must have limited the depth of `schema`. */
const marksIn = (schema: unknown, path?: ReadonlyArray<string>): ReadonlyArray<Mark> => {
  if (Array.isArray(schema)) return schema.flatMap((branch) => marksIn(branch));
  if (!isObject(schema)) return [];
  return Object.entries(schema).flatMap(([keyword, value]) => {
    if (keyword === MARK) return [{ schema, path }];
    if (DATA_KEYWORDS.includes(keyword)) return [];
    if (MAP_KEYWORDS.includes(keyword)) return marksIn(Object.values(asObject(value)));
    return keyword === "properties"
      ? Object.entries(asObject(value)).flatMap(([key, it]) => marksIn(it, path && [...path, key]))
      : marksIn(value);
  });
};

/** Whether every mark follows the specification. A client must leave out any other tool. */
export const hasValidMarks = (inputSchema: JsonObject): boolean => {
  const marks = marksIn(inputSchema, []);
  const names = marks.flatMap(({ schema: { [MARK]: name, type }, path = [] }) =>
    typeof name === "string" && HEADER_TOKEN.test(name) && MARKABLE_TYPES.includes(type) &&
      path.length > 0
      ? [name.toLowerCase()]
      : []
  );
  return new Set(names).size === marks.length;
};

/** The headers for a call of a tool whose marks are valid. */
export const paramHeaders = (inputSchema: JsonObject, args: JsonObject): HeaderMap =>
  Object.fromEntries(
    marksIn(inputSchema, []).flatMap(({ schema, path = [] }) => {
      const value = path.reduce<unknown>((parent, key) => asObject(parent)[key], args);
      return typeof value === "string" || typeof value === "number" || typeof value === "boolean"
        ? [[`Mcp-Param-${String(schema[MARK])}`, encode(String(value))]]
        : [];
    }),
  );

/** Text that a header would change or refuse, or that looks encoded itself, goes as base64. */
const encode = (text: string): string =>
  /^[ -~]+$/.test(text) && text === text.trim() && !/^=\?base64\?.*\?=$/.test(text)
    ? text
    : `=?base64?${Buffer.from(text).toString("base64")}?=`;
