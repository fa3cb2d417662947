// Inlines the `$ref`s in a tool's JSON Schema.
import { asObject, isObject, type JsonObject, stringifyJson, withoutEmpty } from "../../json.ts";
import { resolveReference } from "../../json_schema/read.ts";
import { type Definition, describing, intersect, mapSubschemas, MAX_DEPTH } from "./keywords.ts";

/** How many references are followed one inside another. Each is tried until the result fits. */
const DEPTHS = [16, 4, 2, 1];

/** The characters that inlining may add. Shared definitions can make a schema grow exponentially. */
const budgetFor = (root: JsonObject) => 4 * stringifyJson(root).length + 8192;

/**
 * Replaces each `$ref` with its target. One that is recursive, or that would make the schema too
 * large, moves to its description, and the tool's description then gains the definitions.
 */
export const inlineReferences = ({ description, parameters }: Definition): Definition => {
  const budget = budgetFor(parameters);
  const attempt = (depths: ReadonlyArray<number>): Inlined => {
    const [depth = 0, ...shallower] = depths;
    const inlined = inline(parameters, depth, budget);
    return inlined.isOverBudget ? attempt(shallower) : inlined;
  };
  const { schema, isComplete } = attempt(DEPTHS);
  const { $defs, definitions } = parameters;
  return {
    parameters: schema,
    description: isComplete
      ? description
      : describing(description, withoutEmpty({ $defs, definitions })),
  };
};

interface Inlined {
  readonly schema: JsonObject;
  /** Whether every reference was replaced. */
  readonly isComplete: boolean;
  readonly isOverBudget: boolean;
}

const inline = (root: JsonObject, maxReferences: number, budget: number): Inlined => {
  let left = budget;
  let isComplete = true;

  const canAfford = (target: JsonObject) =>
    left >= 0 && (left -= stringifyJson(target).length) >= 0;

  /** `open` holds the targets that this schema is inside of. */
  const visit = (schema: unknown, open: ReadonlyArray<JsonObject>, depth: number): unknown => {
    if (!isObject(schema)) return schema === true ? {} : schema;
    const { $ref, $defs, definitions, ...rest } = schema;
    const own = mapSubschemas(rest, (inner) => visit(inner, open, depth + 1));
    if ($ref === undefined) return own;

    const target = resolveReference($ref, root);
    const isFollowed = isObject(target) && target !== root && !open.includes(target) &&
      open.length < maxReferences && depth < MAX_DEPTH && canAfford(target);
    if (isFollowed) return intersect([own, asObject(visit(target, [...open, target], depth + 1))]);
    isComplete = false;
    const { type } = asObject(target);
    return {
      ...(typeof type === "string" && { type }),
      ...own,
      description: describing(own.description, { $ref }),
    };
  };

  const schema = asObject(visit(root, [], 0));
  return { schema, isComplete, isOverBudget: left < 0 };
};
