// The upstream's copy of a tool's JSON Schema. The one that clients see never changes.
import { isDeepStrictEqual } from "node:util";
import { asNumber, asObject, isObject, type JsonObject } from "../../json.ts";
import { resolveReference } from "../../json_schema/read.ts";
import type { FunctionTool } from "../../responses/tools.ts";
import type { Adaptation } from "../adaptations.ts";
import type { Adapter } from "../profile.ts";
import { type Definition, mapSubschemas, partition } from "./keywords.ts";
import { inlineReferences } from "./references.ts";
import { flattenRoot, toBasic, toPlain, withTypes } from "./simplify.ts";

/** A tool's description and parameters, in a form that the server takes and shows to the model. */
export const upstreamDefinition = (
  { description, parameters }: FunctionTool,
  { profile, onAdapted }: Adapter,
): Definition => {
  let tool: Definition = {
    description,
    parameters: { type: "object", properties: {}, ...parameters },
  };
  for (const [name, rewrite] of REWRITES) {
    if (!profile.adaptations.includes(name)) continue;
    const rewritten = rewrite(tool);
    if (isDeepStrictEqual(rewritten.parameters, tool.parameters)) continue;
    onAdapted?.(name);
    tool = rewritten;
  }
  return { description: tool.description, parameters: asObject(completed(tool.parameters)) };
};

/** Adds the `properties` and `items` that OpenAI demands. */
const completed = (schema: unknown): unknown => {
  if (!isObject(schema)) return schema;
  const types = [schema.type].flat();
  return {
    ...mapSubschemas(schema, completed),
    ...(types.includes("object") && schema.properties == null && { properties: {} }),
    ...(types.includes("array") && schema.items == null && { items: {} }),
  };
};

const LENGTH_KEYWORDS = ["minLength", "maxLength", "minItems", "maxItems"];
/** llama.cpp writes out each repetition, and gives up on a grammar with more than 2,000. */
const MAX_REPETITION = 1000;

/** Does without what llama.cpp cannot make into a grammar. */
const forGrammar = ({ description, parameters }: Definition): Definition => {
  const isExpressible = (keyword: string, value: unknown) =>
    keyword !== "pattern" &&
    !(keyword === "$ref" && (value === "#" || !isObject(resolveReference(value, parameters)))) &&
    !(LENGTH_KEYWORDS.includes(keyword) && (asNumber(value) ?? 0) > MAX_REPETITION);
  const relax = (schema: JsonObject): JsonObject => ({
    // In a grammar, the empty `properties` about to be added would allow nothing but `{}`.
    ...(schema.type === "object" && schema.properties == null && { additionalProperties: true }),
    ...mapSubschemas(partition(schema, isExpressible)[0], (inner) => relax(asObject(inner))),
  });
  return { description, parameters: relax(parameters) };
};

/** The most thorough come first, and leave nothing for the milder ones to do. */
const REWRITES: ReadonlyArray<readonly [Adaptation, (tool: Definition) => Definition]> = [
  ["plain_schemas", toPlain],
  ["typed_schemas", withTypes],
  ["basic_schemas", toBasic],
  ["inline_schema_refs", inlineReferences],
  ["flat_root_schemas", flattenRoot],
  ["grammar_schemas", forGrammar],
];
