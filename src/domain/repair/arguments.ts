// Corrects the arguments of a call to one of the gateway's tools, where they have only one reading.
import { parseArguments } from "../conversation/context.ts";
import { isObject, type JsonObject, parseJsonVerbatim, stringifyJson } from "../json.ts";
import { type OnWorkaround, repair, type Workaround } from "../workarounds.ts";
import { coerceArguments } from "./argument_types.ts";
import { parseLiteral } from "./text/syntax/literals.ts";
import { ToolParameters } from "./text/syntax/parameters.ts";

/** Gives the same text if there is nothing to correct. */
type Correction = (text: string, schema: JsonObject) => string;

/** Reads Python's notation, keys with no quotation marks, a last comma and raw line breaks. */
const asJson: Correction = (text) => {
  const json = parseArguments(text) ? undefined : parseLiteral(text);
  return json?.startsWith("{") ? json : text;
};

const WRAPPER_KEYS = new Set(["arguments", "input", "parameters"]);

/** DeepSeek puts the arguments under one more key, which the tool does not have. */
const unnest: Correction = (text, schema) => {
  const [key = "", another] = Object.keys(parseArguments(text) ?? {});
  if (!WRAPPER_KEYS.has(key) || another !== undefined) return text;
  const parameters = new ToolParameters(schema);
  if (parameters.has(key) || schema.additionalProperties || schema.patternProperties) return text;
  const outer = parseJsonVerbatim(text);
  const value = isObject(outer) ? outer[key] : undefined;
  const inner = typeof value === "string" ? value : stringifyJson(value);
  const keys = Object.keys(parseArguments(inner) ?? {});
  return keys.length > 0 && keys.every((name) => parameters.has(name)) ? inner : text;
};

const CORRECTIONS: ReadonlyArray<readonly [Correction, Workaround]> = [
  [
    asJson,
    repair("argument_syntax", "The model's arguments were not strict JSON, and were rewritten."),
  ],
  [
    unnest,
    repair(
      "nested_arguments",
      "The model put its arguments under a key that the tool does not have. They were taken out.",
    ),
  ],
  [
    coerceArguments,
    repair(
      "argument_types",
      "The model's arguments had the wrong types for a tool, and were corrected by its schema.",
    ),
  ],
];

export const correctArguments = (
  text: string,
  schema: JsonObject,
  onRepair: OnWorkaround,
): string =>
  CORRECTIONS.reduce((before, [correct, workaround]) => {
    const after = correct(before, schema);
    if (after !== before) onRepair(workaround);
    return after;
  }, text);
