// Rewrites a tool's JSON Schema with fewer keywords. What a rewrite takes out is put in a
// description, so the model still knows all that the tool demands.
import {
  asArray,
  asObject,
  isObject,
  type JsonObject,
  mapValues,
  withoutEmpty,
} from "../../json.ts";
import { typesOf } from "../../json_schema/read.ts";
import {
  alternatives,
  type Definition,
  describing,
  intersect,
  mapSubschemas,
  MAX_DEPTH,
  partition,
  unite,
} from "./keywords.ts";
import { inlineReferences } from "./references.ts";

/** OpenAI refuses these at the top of a schema, and Anthropic refuses the first three. */
const NOT_AT_ROOT = ["anyOf", "oneOf", "allOf", "enum", "not", "$ref"];

/** Makes the top of a schema one object, which has the properties of all its alternatives. */
export const flattenRoot = (tool: Definition): Definition => {
  const isFlat = tool.parameters.type === "object" &&
    !NOT_AT_ROOT.some((keyword) => keyword in tool.parameters);
  if (isFlat) return tool;
  const { description, parameters } = inlineReferences(tool);
  const [own, rest] = partition(intersect([parameters]), (key) => !NOT_AT_ROOT.includes(key));
  // An `allOf` may hold several unions, and then all but the first are left in it.
  const unions = [rest, ...asArray(rest.allOf).map(asObject)]
    .flatMap(({ anyOf, oneOf }) => [anyOf, oneOf]).filter(Array.isArray);
  const united = unions.map((union) => unite(alternatives(union).filter(mayBeObject)));
  const { properties, required } = intersect([own, ...united]);
  return {
    description: describing(description, rest),
    parameters: { ...own, ...withoutEmpty({ type: "object", properties, required }) },
  };
};

const mayBeObject = (schema: JsonObject) =>
  typesOf(schema).length === 0 || typesOf(schema).includes("object");

type Accepts = (value: unknown, schema: JsonObject) => boolean;

/** The part of JSON Schema that a kind of server reads. */
interface Dialect {
  /** Puts a schema's choices of type and of value in the form that the dialect has for them. */
  readonly normalize: (schema: JsonObject) => readonly [schema: JsonObject, lost: JsonObject];
  /** The keywords that it has, each with a test of the values that it takes. */
  readonly keywords: ReadonlyMap<string, Accepts>;
  /** Whether the server passes over keywords that it does not know. */
  readonly isLenient: boolean;
}

const isString = (value: unknown) => typeof value === "string";
const isStrings = (value: unknown) => Array.isArray(value) && value.every(isString);

const COMMON_KEYWORDS = [
  ["description", isString],
  ["properties", isObject],
  ["required", isStrings],
  ["items", isObject],
] as const;

/** What Ollama's `api.ToolProperty` holds, from 0.24 to 0.33. The model sees nothing else. */
const BASIC: Dialect = {
  normalize: (schema) => {
    const { oneOf, ...rest } = schema;
    return [oneOf === undefined || "anyOf" in rest ? schema : { ...rest, anyOf: oneOf }, {}];
  },
  keywords: new Map<string, Accepts>([
    ...COMMON_KEYWORDS,
    ["type", (value) => isString(value) || isStrings(value)],
    ["enum", Array.isArray],
    ["anyOf", Array.isArray],
  ]),
  isLenient: true,
};

/** What Gemini takes: at most one type for each value, no unions, and only strings in an `enum`. */
const PLAIN: Dialect = {
  normalize: ({ anyOf, oneOf, ...own }) => {
    const options = alternatives(anyOf ?? oneOf);
    const types = [own, ...options].flatMap(typesOf);
    const type = types.find((one) => one !== "null");
    const fitting = options.filter((one) => [type, undefined].includes(typesOf(one)[0]));
    const { type: _, ...united } = unite(fitting);
    const schema = withEnum(intersect([type === undefined ? own : { ...own, type }, united]));
    const names = asArray(schema.required);
    const required = names.filter((name) =>
      isString(name) && Object.hasOwn(asObject(schema.properties), name)
    );
    const needsItems = type === "array" && !isObject(schema.items);
    const tuple = asArray(schema.prefixItems ?? schema.items);
    const isMerged = (anyOf ?? oneOf) !== undefined || (needsItems && tuple.length > 0);
    const { properties, items, prefixItems } = own;
    return [
      {
        ...schema,
        ...(needsItems && { items: tuple.length > 0 ? { anyOf: tuple } : {} }),
        ...(names.length > 0 && { required }),
      },
      withoutEmpty({
        type: Array.isArray(own.type) ? own.type : undefined,
        required: required.length < names.length ? names : undefined,
        ...(isMerged && { properties, items, prefixItems, anyOf, oneOf }),
      }),
    ];
  },
  keywords: new Map<string, Accepts>([
    ...COMMON_KEYWORDS,
    ["type", isString],
    ["enum", (value, { type }) => type === "string" && isStrings(value)],
  ]),
  isLenient: false,
};

const withEnum = (schema: JsonObject): JsonObject => {
  if (!("const" in schema)) return schema;
  const { const: value, ...rest } = schema;
  const [type] = typesOf(schema);
  return { type, ...rest, enum: [value] };
};

/** These tell the model nothing that is worth its tokens. */
const isNoise = (keyword: string, value: unknown) =>
  ["$schema", "$id", "$comment", "title"].includes(keyword) ||
  (keyword === "additionalProperties" && typeof value === "boolean");

/** `isDescribed` says that a description further out has all of this schema already. */
const simplify = (
  value: unknown,
  dialect: Dialect,
  depth: number,
  isDescribed: boolean,
): JsonObject => {
  // The deepest schema that is kept has its whole subtree in its description.
  if (depth > MAX_DEPTH) {
    const description = describing("", isDescribed ? {} : asObject(value));
    return withoutEmpty({ type: typesOf(asObject(value))[0], description });
  }
  const [schema, lost] = dialect.normalize(withEnum(intersect([asObject(value)])));
  const [kept, rest] = partition(
    schema,
    (keyword, held) =>
      dialect.keywords.get(keyword)?.(held, schema) ??
        (dialect.isLenient && isNoise(keyword, held)),
  );
  const [, unsaid] = partition({ ...rest, ...lost }, isNoise);
  const description = describing(kept.description, isDescribed ? {} : unsaid);
  // Describing the parts again at each level would multiply the size by the depth.
  const hasParts = lost.anyOf ?? lost.oneOf ?? lost.items ?? lost.prefixItems;
  const inner = (one: unknown) =>
    simplify(one, dialect, depth + 1, isDescribed || hasParts !== undefined);
  const simplified = mapValues(kept, (held, keyword) => {
    if (keyword === "items") return inner(held);
    if (keyword === "anyOf") return asArray(held).filter((one) => one !== false).map(inner);
    if (keyword !== "properties") return held;
    // A property whose schema is `false` may not be given at all.
    return mapValues(partition(asObject(held), (_, one) => one !== false)[0], inner);
  });
  return description === undefined ? simplified : { ...simplified, description };
};

const toDialect = (dialect: Dialect) => (tool: Definition): Definition => {
  const { description, parameters } = flattenRoot(inlineReferences(tool));
  // Servers show the model no description of the parameters as a whole, so the tool's is used.
  const { description: own, ...root } = parameters;
  const { description: note, ...simplified } = simplify(root, dialect, 0, false);
  return {
    description: isString(note) ? [description, note].filter(Boolean).join(" ") : description,
    parameters: isString(own) ? { ...simplified, description: own } : simplified,
  };
};

export const toBasic: (tool: Definition) => Definition = toDialect(BASIC);
export const toPlain: (tool: Definition) => Definition = toDialect(PLAIN);

/** For a server that demands a type for every value. A string can at least spell any of them. */
export const withTypes = ({ description, parameters }: Definition): Definition => {
  const typed = (schema: JsonObject): JsonObject => ({
    type: "string",
    ...mapSubschemas(schema, (inner) => typed(asObject(inner))),
  });
  return { description, parameters: typed(parameters) };
};
