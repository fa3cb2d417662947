import { asObject, isObject, type JsonObject } from "../json.ts";

// Only these keywords hold schemas. A `default` or `enum` may look like one and must not change.
const SCHEMA_KEYWORDS = new Set(
  "items prefixItems additionalProperties anyOf oneOf allOf not if then else contains".split(" "),
);
const SCHEMA_MAP_KEYWORDS = new Set(["properties", "patternProperties", "$defs", "definitions"]);

const LENGTH_KEYWORDS = ["minLength", "maxLength", "minItems", "maxItems"];
/** llama.cpp writes out each repetition, and gives up on a grammar with more than 2,000. */
const LONGEST_REPETITION = 1000;

/**
 * The upstream's copy of a tool's parameters, with the `properties` and `items` that OpenAI
 * demands. With `relax`, it also does without what cannot become a grammar.
 */
export const upstreamSchema = (parameters: JsonObject, relax: boolean): JsonObject => {
  const visit = (schema: unknown): unknown => {
    if (Array.isArray(schema)) return schema.map(visit);
    if (!isObject(schema)) return relax && typeof schema === "boolean" ? {} : schema;
    const copy = mapValues(relax ? relaxed(schema, parameters) : schema, (value, keyword) => {
      if (SCHEMA_MAP_KEYWORDS.has(keyword) && isObject(value)) return mapValues(value, visit);
      const isSwitch = keyword === "additionalProperties" && typeof value === "boolean";
      return SCHEMA_KEYWORDS.has(keyword) && !isSwitch ? visit(value) : value;
    });
    const types = [copy.type].flat();
    return {
      ...copy,
      ...(types.includes("object") && copy.properties == null && { properties: {} }),
      ...(types.includes("array") && copy.items == null && { items: {} }),
    };
  };
  return asObject(visit({ type: "object", properties: {}, ...parameters }));
};

const relaxed = (schema: JsonObject, root: JsonObject): JsonObject => {
  const expressible = ([keyword, value]: readonly [string, unknown]) =>
    keyword !== "pattern" &&
    !(keyword === "$ref" && !resolves(value, root)) &&
    !(LENGTH_KEYWORDS.includes(keyword) && Number(value) > LONGEST_REPETITION);
  return {
    // In a grammar, the empty `properties` about to be added would allow nothing but `{}`.
    ...(schema.type === "object" && schema.properties == null && { additionalProperties: true }),
    ...Object.fromEntries(Object.entries(schema).filter(expressible)),
  };
};

const resolves = (ref: unknown, root: JsonObject): boolean =>
  typeof ref === "string" && ref.startsWith("#/") &&
  isObject(ref.slice(2).split("/").reduce<unknown>(child, root));

const child = (parent: unknown, key: string): unknown =>
  Array.isArray(parent) ? parent[Number(key)] : asObject(parent)[key];

const mapValues = (object: JsonObject, f: (value: unknown, key: string) => unknown): JsonObject =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, f(value, key)]));
