// Puts right the arguments that miss a tool's schema in a way that has only one reading, such as
// "5" for an integer. Keywords that are not read here, such as `pattern`, count as met, so a doubt
// always leaves a value as it is.
import { isDeepStrictEqual } from "node:util";
import { compareNumber, splitNumber } from "lossless-json";
import { ExactNumber } from "../exact_number.ts";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  parseJsonVerbatim,
  stringifyJson,
} from "../json.ts";
import { type Branch, SchemaBranches } from "../json_schema/branches.ts";
import { textNestsDeeperThan } from "../json_text.ts";
import { parseLiteral } from "./text/syntax/literals.ts";

/** Far past any real call, and far below what overflows the stack. */
const MAX_DEPTH = 64;

/** The work allowed for a call. Nested unions could otherwise take exponential time. */
const BASE_STEPS = 50_000;
const STEPS_PER_CHARACTER = 8;

/** Gives the arguments with their types put right, or the same text if there is nothing to do. */
export const coerceArguments = (text: string, schema: JsonObject): string => {
  const args = parseWithinDepth(text);
  if (!isObject(args)) return text;
  const branches = new SchemaBranches(schema, BASE_STEPS + STEPS_PER_CHARACTER * text.length);
  const { value } = read(args, [schema], { branches, depth: 0 });
  return value === args || branches.isExhausted ? text : stringifyJson(value);
};

const parseWithinDepth = (text: string): unknown =>
  textNestsDeeperThan(text, MAX_DEPTH) ? undefined : parseJsonVerbatim(text);

/** How deep a value is in the arguments, and the schema's branches, which count the work done. */
interface Traversal {
  readonly branches: SchemaBranches;
  readonly depth: number;
}

/** What a value should be. If nothing in it had to change, it is the very same value. */
interface Reading {
  readonly value: unknown;
  readonly fits: boolean;
}

/** Reads a value that has to meet all of `schemas`. */
const read = (value: unknown, schemas: ReadonlyArray<unknown>, at: Traversal): Reading => {
  if (schemas.length === 0 || at.depth > MAX_DEPTH || !at.branches.spend(1)) {
    return { value, fits: true };
  }
  const readings: Array<Reading> = [];
  for (const branch of at.branches.of(schemas)) {
    if (at.branches.isExhausted) break;
    const meant = admits(branch, value, at) ? [value] : conversions(value, branch, at);
    for (const candidate of meant) {
      const reading = readChildren(candidate, branch, { ...at, depth: at.depth + 1 });
      if (reading.fits && reading.value === value) return reading;
      readings.push(reading);
    }
  }
  // If no reading fits, a partial one still leaves the tool less to complain of.
  const fitting = readings.filter(({ fits }) => fits);
  const [first, ...others] = fitting.length > 0 ? fitting : readings;
  return first && others.every((other) => isDeepStrictEqual(other.value, first.value))
    ? first
    : { value, fits: fitting.length > 0 };
};

const readChildren = (value: unknown, branch: Branch, at: Traversal): Reading => {
  if (isObject(value)) return readObject(value, branch, at);
  if (!Array.isArray(value)) return { value, fits: true };
  const items = value.map((item, index) => read(item, itemSchemas(branch, index, at), at));
  const isSame = items.every((item, index) => item.value === value[index]);
  return {
    value: isSame ? value : items.map((item) => item.value),
    fits: items.every(({ fits }) => fits),
  };
};

const readObject = (object: JsonObject, branch: Branch, at: Traversal): Reading => {
  const required = new Set(branch.flatMap((schema) => asArray(schema.required).map(asString)));
  at.branches.spend(required.size);
  let fits = [...required].every((name) => Object.hasOwn(object, name));
  let isSame = true;
  const entries: Array<readonly [string, unknown]> = [];
  for (const [name, value] of Object.entries(object)) {
    const reading = readProperty(value, propertySchemas(branch, name, at), at);
    // Models that were trained on strict schemas write `null` for a parameter that they skip.
    const isSkipped = !reading.fits && meansNull(value) && !required.has(name) &&
      branch.some(({ properties }) => Object.hasOwn(asObject(properties), name));
    isSame &&= !isSkipped && reading.value === value;
    fits &&= isSkipped || reading.fits;
    if (!isSkipped) entries.push([name, reading.value]);
  }
  return { value: isSame ? object : Object.fromEntries(entries), fits };
};

/** As a last resort, one value where a list is wanted is a list of one. */
const readProperty = (value: unknown, schemas: ReadonlyArray<unknown>, at: Traversal): Reading => {
  const reading = read(value, schemas, at);
  if (reading.fits || !isSingleValue(value)) return reading;
  const asList = read([value], schemas, at);
  return asList.fits ? asList : reading;
};

/** Text with a space, a comma or a bracket in it may be a list that was written in another way. */
const isSingleValue = (value: unknown): boolean =>
  typeof value === "string"
    ? value !== "" && !/[\s,;|[\]{}()"']/.test(value) && !meansNull(value)
    : isNumber(value);

const propertySchemas = (branch: Branch, name: string, at: Traversal): ReadonlyArray<unknown> => {
  at.branches.spend(branch.length);
  return branch.flatMap(({ properties, patternProperties, additionalProperties }) => {
    if (isObject(properties) && Object.hasOwn(properties, name)) return [properties[name]];
    // A server's pattern is never run, since it could backtrack for ever.
    return patternProperties || additionalProperties === undefined ? [] : [additionalProperties];
  });
};

const itemSchemas = (branch: Branch, index: number, at: Traversal): ReadonlyArray<unknown> => {
  at.branches.spend(branch.length);
  return branch.map(({ prefixItems, items, additionalItems }) =>
    // Before 2020, a tuple was a list under `items`.
    Array.isArray(items)
      ? asArray(items)[index] ?? additionalItems
      : asArray(prefixItems)[index] ?? items
  ).filter((schema) => schema !== undefined);
};

const isNumber = (value: unknown): value is number | ExactNumber =>
  typeof value === "number" || value instanceof ExactNumber;

/** JSON Schema lets `5.0` be an integer, but a server written in Go refuses it. */
const ZERO_FRACTION = /^(-?\d+)\.0+$/;

const isInteger = (value: unknown): boolean => {
  if (!(value instanceof ExactNumber)) return Number.isInteger(value);
  const { digits, exponent } = splitNumber(value.text);
  return digits.length <= exponent + 1 && !ZERO_FRACTION.test(value.text);
};

const TYPES = new Map<unknown, (value: unknown) => boolean>([
  ["string", (value) => typeof value === "string"],
  ["number", isNumber],
  ["integer", isInteger],
  ["boolean", (value) => typeof value === "boolean"],
  ["null", (value) => value === null],
  ["array", Array.isArray],
  ["object", isObject],
]);

/** Whether a value meets a branch, apart from what is inside the value. */
const admits = (branch: Branch, value: unknown, at: Traversal): boolean =>
  branch.every((schema) => {
    // This is how OpenAPI allows `null`, and many tools are made from OpenAPI documents.
    if (value === null && schema.nullable === true) return true;
    const types = [schema.type].flat();
    const members = asArray(schema.enum);
    return at.branches.spend(types.length + members.length) &&
      types.some((type) => TYPES.get(type)?.(value) ?? true) &&
      (members.length === 0 || members.some((member) => mayEqual(member, value))) &&
      (schema.const === undefined || mayEqual(schema.const, value));
  });

const mayEqual = (a: unknown, b: unknown): boolean => {
  if (isNumber(a) && isNumber(b)) return a === b || compareNumber(String(a), String(b)) === 0;
  return a === b || (isObject(a) && isObject(b)) || (Array.isArray(a) && Array.isArray(b));
};

const meansNull = (value: unknown): boolean =>
  value === null || value === "null" || value === "None";

/** The value in another type, if it says the same there and the branch admits it. */
const conversions = (value: unknown, branch: Branch, at: Traversal): ReadonlyArray<unknown> => {
  const candidates: Array<unknown> = [];
  if (typeof value === "string" && at.branches.spend(value.length)) {
    // Some chat templates show a model its earlier calls as Python prints them, and it copies that.
    const inner = parseWithinDepth(parseLiteral(value) ?? value);
    if (inner !== undefined && typeof inner !== "string") {
      candidates.push(inner, ...withoutZeroFraction(inner));
    }
  } else if (isNumber(value)) {
    candidates.push(...withoutZeroFraction(value), String(value));
  } else if (typeof value === "boolean" && branch.some((schema) => schema.enum !== undefined)) {
    // For free text, `false` may as well mean that there is none.
    candidates.push(String(value));
  }
  return candidates.filter((candidate) => admits(branch, candidate, at)).slice(0, 1);
};

const withoutZeroFraction = (value: unknown): ReadonlyArray<unknown> => {
  const whole = value instanceof ExactNumber ? ZERO_FRACTION.exec(value.text)?.[1] : undefined;
  return whole === undefined ? [] : [parseJsonVerbatim(whole)];
};
