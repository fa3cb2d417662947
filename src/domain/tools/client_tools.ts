// The tools that a client runs itself. Every model is offered them as plain functions.
import { argumentsOf, type Call } from "../conversation/context.ts";
import { asString, type JsonObject, parseJson, stringifyJson } from "../json.ts";
import type { ClientToolSpec, CustomTool, FunctionTool } from "../responses/tools.ts";
import { abbreviate } from "../text.ts";
import { type ActionTool, describeSkills, parametersOf } from "./action_tools.ts";

/** A client's tool as its calls name it. */
export interface ClientToolName {
  readonly type: ClientToolSpec["type"];
  readonly name: string;
  readonly namespace?: string;
  /** @internal Set when the function stands for a tool such as `shell`. */
  readonly action?: ActionTool;
}

export const TOOL_SEARCH: ClientToolName = { type: "tool_search", name: "tool_search" };

export interface ClientTool extends ClientToolName {
  readonly spec: ClientToolSpec;
  /** The description of its namespace. */
  readonly about?: string;
}

/** @internal A key that is equal for two mentions of one tool. Functions and custom tools share names. */
export const identityOf = ({ type, name, namespace, action }: ClientToolName): string =>
  action?.type ?? (type === "tool_search" ? type : JSON.stringify([namespace ?? null, name]));

export const isDeferred = ({ spec }: ClientTool): boolean =>
  spec.type !== "tool_search" && spec.defer_loading === true;

/** A Responses upstream would default to strict, which few schemas satisfy. */
export const NOT_STRICT = { strict: false };

/** The function for a tool such as `shell`, which a request has `declared` with no schema. */
export const actionAsFunction = (action: ActionTool, declared: JsonObject = {}): ClientTool => {
  const named = { type: "function", name: action.type } as const;
  const description = [action.description, ...describeSkills(declared)].join("\n");
  const spec = { ...named, description, parameters: parametersOf(action), ...NOT_STRICT };
  return { ...named, spec, action };
};

/** The one argument of the function that stands for a custom tool. */
const INPUT = "input";

const QUERY = { type: "object", properties: { query: { type: "string" } }, required: ["query"] };

/** The function that stands for a tool. `remarks` are paragraphs to add to its description. */
export const asFunction = (
  { spec }: ClientTool,
  name: string,
  remarks: ReadonlyArray<string>,
): FunctionTool => {
  const describe = (...paragraphs: ReadonlyArray<string | null | undefined>) =>
    [...paragraphs, ...remarks].filter(Boolean).join("\n\n") || spec.description;
  switch (spec.type) {
    case "function": {
      const { description, parameters, strict } = spec;
      return { name, description: describe(description), parameters, strict };
    }
    case "custom":
      return {
        name,
        description: describe(spec.description, CUSTOM_TOOL_HINT, grammarOf(spec)),
        parameters: {
          type: "object",
          properties: { [INPUT]: { type: "string", description: "The tool's whole input." } },
          required: [INPUT],
          additionalProperties: false,
        },
        ...NOT_STRICT,
      };
    case "tool_search":
      return {
        name,
        description: describe(spec.description ?? "Finds more tools and makes them callable."),
        parameters: spec.parameters ?? QUERY,
        ...NOT_STRICT,
      };
  }
};

/** Codex's descriptions tell the model to write no JSON, so this corrects them. */
const CUSTOM_TOOL_HINT =
  "Here this tool is a function, so its arguments are JSON like any other's: " +
  `put the raw text that it takes in the string "${INPUT}".`;

const grammarOf = ({ format }: CustomTool): string | undefined =>
  format?.type === "grammar"
    ? `That text must match this ${format.syntax} grammar:\n${format.definition.trim()}`
    : undefined;

/** Functions cannot be grouped, so a group's description is added to that of its first tool. */
export const describeToolGroup = (group: string, description: string): string =>
  `About the ${group} tools: ${description}`;

export const describeDeferredTools = (names: ReadonlyArray<string>): string =>
  `The tools that it can load include: ${abbreviate(names.join(", "), 2000)}`;

/** A custom tool takes free text, which a function can only carry inside JSON. */
export const wrapInput = (input: string): string => JSON.stringify({ [INPUT]: input });

/** The reverse of `wrapInput`. */
export const unwrapInput = (call: Call): string => asString(argumentsOf(call)?.[INPUT]);

const ONE_STRING_FIELD = /^\s*\{\s*"\w+"\s*:\s*"(.*)"\s*\}\s*$/s;

/**
 * The text that a model meant to give the tool `name`. Small models rename the argument, repeat
 * the tool's name beside it, forget to escape it, or write it with no JSON around it.
 */
export const recoverInput = (call: Call, name: string): string => {
  const args = argumentsOf(call);
  if (args === undefined) {
    const quoted = ONE_STRING_FIELD.exec(call.arguments)?.[1];
    if (quoted !== undefined) return unescapeJson(quoted);
    return (/^\s*"/.test(call.arguments) && asString(parseJson(call.arguments))) || call.arguments;
  }
  const given = args[INPUT];
  if (typeof given === "string") return given;
  if (Array.isArray(given) && given.every((line) => typeof line === "string")) {
    return given.join("\n");
  }
  if (given != null) return stringifyJson(given);
  const values = Object.values(args).flat().filter((value) => value !== name && value !== null);
  const [only = ""] = values;
  return values.length <= 1 && typeof only === "string" ? only : call.arguments;
};

/** Undoes JSON's escapes, and leaves any other backslash as it is. */
const unescapeJson = (text: string): string =>
  text.replace(/\\(?:u[\da-fA-F]{4}|["\\/bfnrt])/g, (escape) => asString(parseJson(`"${escape}"`)));

/** Takes off a Markdown fence that holds the whole text. */
export const withoutCodeFence = (text: string): string =>
  /^\s*```[\w-]*\r?\n(.*\n)```\s*$/s.exec(text)?.[1] ?? text;
