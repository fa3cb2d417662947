// What the rewrites of a tool's JSON Schema share: walking it, merging its parts, and putting in
// words what a server would not take as keywords.
import { Record } from "effect";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  mapValues,
  stringifyJson,
} from "../../json.ts";
import { valuesOf } from "../../json_schema/read.ts";

/** What the model is shown of a tool, apart from its name. */
export interface Definition {
  readonly description?: string | null;
  readonly parameters: JsonObject;
}

/** No model follows a deeper schema, and the rewrites stop there to bound their work. */
export const MAX_DEPTH = 32;

// Only these keywords hold schemas. A `default` or `enum` may look like one and must not change.
const SCHEMA_KEYWORDS = new Set(
  "items prefixItems additionalProperties anyOf oneOf allOf not if then else contains propertyNames"
    .split(" "),
);
const SCHEMA_MAP_KEYWORDS = new Set(["properties", "patternProperties", "$defs", "definitions"]);

/** Applies `f` to each schema that is directly inside this one. */
export const mapSubschemas = (schema: JsonObject, f: (schema: unknown) => unknown): JsonObject =>
  mapValues(schema, (value, keyword) => {
    if (SCHEMA_MAP_KEYWORDS.has(keyword) && isObject(value)) return mapValues(value, (s) => f(s));
    const isSwitch = keyword === "additionalProperties" && typeof value === "boolean";
    if (!SCHEMA_KEYWORDS.has(keyword) || isSwitch) return value;
    return Array.isArray(value) ? value.map((one) => f(one)) : f(value);
  });

/** Splits a schema into the keywords that pass `isKept` and the rest. */
export const partition = (
  schema: JsonObject,
  isKept: (keyword: string, value: unknown) => boolean,
): readonly [kept: JsonObject, rest: JsonObject] => {
  const where = (wanted: boolean) =>
    Object.fromEntries(Object.entries(schema).filter((entry) => isKept(...entry) === wanted));
  return [where(true), where(false)];
};

/** Adds keywords to a description, so that the model still reads them. */
export const describing = (description: unknown, keywords: JsonObject): string | undefined => {
  const note = Record.isEmptyRecord(keywords) ? "" : `JSON Schema: ${stringifyJson(keywords)}`;
  return [asString(description), note].filter(Boolean).join(" ") || undefined;
};

/** The schemas that several give to each of their properties, without repeats. */
const propertiesOf = (schemas: ReadonlyArray<JsonObject>, keyword: "allOf" | "anyOf") => {
  const byName = new Map<string, Array<unknown>>();
  for (const [name, schema] of schemas.flatMap((one) => Object.entries(asObject(one.properties)))) {
    if (byName.get(name)?.push(schema) === undefined) byName.set(name, [schema]);
  }
  const properties = [...byName].map(([name, all]) => [name, combined(all, keyword)] as const);
  return byName.size > 0 ? { properties: Object.fromEntries(properties) } : {};
};

const combined = (schemas: ReadonlyArray<unknown>, keyword: string): unknown => {
  const others = schemas.length > 1 ? distinct(schemas) : schemas;
  return others.length === 1 ? others[0] : { [keyword]: others };
};

const distinct = (values: ReadonlyArray<unknown>): ReadonlyArray<unknown> => [
  ...new Map(values.map((value) => [stringifyJson(value), value])).values(),
];

/** Where two parts of a schema both have one of these, the first is enough. */
const ANNOTATIONS = new Set(["description", "title", "default", "examples"]);

/** One schema that demands what all of these do. A clashing keyword is left in its `allOf`. */
export const intersect = (schemas: ReadonlyArray<JsonObject>): JsonObject => {
  const parts = schemas.flatMap(conjuncts);
  const merged = new Map<string, unknown>();
  const texts = new Map<string, string>();
  const clashes: Array<JsonObject> = [];
  for (const [keyword, value] of parts.flatMap((part) => Object.entries(part))) {
    if (!merged.has(keyword)) merged.set(keyword, value);
    else if (!ANNOTATIONS.has(keyword) && keyword !== "properties" && keyword !== "required") {
      if (!texts.has(keyword)) texts.set(keyword, stringifyJson(merged.get(keyword)));
      if (stringifyJson(value) !== texts.get(keyword)) clashes.push({ [keyword]: value });
    }
  }
  const required = [...new Set(parts.flatMap((part) => asArray(part.required)))];
  return {
    ...Object.fromEntries(merged),
    ...propertiesOf(parts, "allOf"),
    ...(required.length > 0 && { required }),
    ...(clashes.length > 0 && { allOf: clashes }),
  };
};

const conjuncts = ({ allOf, ...own }: JsonObject): ReadonlyArray<JsonObject> => [
  own,
  ...asArray(allOf).filter(isObject).flatMap(conjuncts),
];

/** The alternatives of a union, with those of the unions inside it. */
export const alternatives = (union: unknown): ReadonlyArray<JsonObject> =>
  asArray(union).filter(isObject).map((one) => intersect([one])).flatMap((one) => {
    const inner = one.anyOf ?? one.oneOf;
    return inner === undefined || one.properties !== undefined ? [one] : alternatives(inner);
  });

/** One schema that allows what any of these does. They must all be of one type. */
export const unite = (schemas: ReadonlyArray<JsonObject>): JsonObject => {
  const [first = {}, ...others] = schemas;
  if (others.length === 0) return first;
  const values = schemas.map(valuesOf);
  const items = schemas.flatMap((one) => one.items ?? []);
  const required = others.reduce((common, one) => {
    const names = new Set(asArray(one.required));
    return common.filter((name) => names.has(name));
  }, asArray(first.required));
  return {
    ...propertiesOf(schemas, "anyOf"),
    ...(required.length > 0 && { required }),
    ...(values.every(Array.isArray) && { enum: distinct(values.flat()) }),
    ...(items.length > 0 && { items: combined(items, "anyOf") }),
  };
};
