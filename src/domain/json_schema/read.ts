// Reads what one part of a JSON Schema says: where its `$ref` leads, and which types it allows.
import { unescape } from "node:querystring";
import { asArray, isObject, type JsonObject } from "../json.ts";

/** What a `$ref` points at, if it is a JSON Pointer into `root`. */
export const resolveReference = (ref: unknown, root: JsonObject): unknown =>
  typeof ref === "string" && (ref === "#" || ref.startsWith("#/"))
    ? ref.split("/").slice(1).reduce<unknown>(child, root)
    : undefined;

const child = (parent: unknown, token: string): unknown => {
  const key = unescape(token).replaceAll("~1", "/").replaceAll("~0", "~");
  if (Array.isArray(parent)) return parent[Number(key)];
  return isObject(parent) && Object.hasOwn(parent, key) ? parent[key] : undefined;
};

/** The list of values that a schema allows, if it has one. */
export const valuesOf = (schema: JsonObject): unknown =>
  "const" in schema ? [schema.const] : schema.enum;

/** The types that a schema states, or else the one that its other keywords imply. */
export const typesOf = (schema: JsonObject): ReadonlyArray<string> => {
  const stated = [schema.type].flat().filter((type) => typeof type === "string");
  if (stated.length > 0) return stated;
  if (schema.properties !== undefined) return ["object"];
  if ((schema.items ?? schema.prefixItems) !== undefined) return ["array"];
  return [...new Set(asArray(valuesOf(schema)).map(typeOfValue))];
};

const typeOfValue = (value: unknown): string => {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  if (isObject(value)) return "object";
  return typeof value === "string" || typeof value === "boolean" ? typeof value : "number";
};
