// Translates between one of OpenAI's built-in tools and the MCP tool that serves it.
import type { BuiltinToolConfig } from "../../config/schema.ts";
import { asArray, asObject, asString, type JsonObject } from "../../json.ts";
import type { Binding, ListedTool } from "../mcp_server.ts";
import { REPORTED, type ToolResult } from "../result.ts";
import type { Builtin, Interpreted } from "./builtin.ts";
import { errorIn, payloadsOf } from "./payloads.ts";

/** A built-in tool as one request uses it. */
export interface BuiltinUse {
  readonly builtin: Builtin;
  /** Its entry in `builtinTools`, which names the MCP tool and maps the arguments. */
  readonly route: BuiltinToolConfig;
  readonly binding: Binding;
  /** The `type` that the request asked for it by. */
  readonly type: string;
  /** The arguments that the request sets, whatever the model says. */
  readonly overrides: JsonObject;
  /** Those that it sets unless the model does. */
  readonly fallbacks: JsonObject;
}

/** Used while the server cannot be listed, so that only the call fails, and not the request. */
export const placeholderTool = ({ builtin, route }: BuiltinUse): ListedTool => ({
  name: route.tool,
  description: builtin.description,
  inputSchema: {
    type: "object",
    properties: { [builtin.subject]: { type: "string" } },
    required: [builtin.subject],
  },
  readOnly: false,
  idempotent: false,
});

/** The server's schema as the model sees it: in OpenAI's names, without overridden arguments. */
export const modelSchema = ({ route, overrides }: BuiltinUse, schema: JsonObject): JsonObject => {
  const properties = Object.entries(withOpenAiNames(route, asObject(schema.properties)));
  const decided = { ...withOpenAiNames(route, route.defaults), ...overrides };
  return {
    ...schema,
    properties: Object.fromEntries(properties.filter(([name]) => !Object.hasOwn(overrides, name))),
    required: asArray(schema.required).map((name) => openAiName(route, asString(name)))
      .filter((name) => !Object.hasOwn(decided, name)),
  };
};

/** A call's arguments in OpenAI's names. The request outranks the model, which outranks config. */
export const resolvedArguments = (use: BuiltinUse, fromModel: JsonObject): JsonObject => ({
  ...withOpenAiNames(use.route, use.route.defaults),
  ...use.fallbacks,
  ...Object.fromEntries(
    Object.entries(withOpenAiNames(use.route, fromModel)).filter(([, value]) => value !== null),
  ),
  ...use.overrides,
});

/** The same in the server's names, without those that it would refuse. */
export const serverArguments = (
  use: BuiltinUse,
  { inputSchema }: ListedTool,
  fromModel: JsonObject,
): JsonObject => {
  const names = use.route.arguments;
  const takes = (name: string) =>
    inputSchema.additionalProperties !== false ||
    Object.hasOwn(asObject(inputSchema.properties), name);
  return Object.fromEntries(
    Object.entries(resolvedArguments(use, fromModel)).flatMap(([name, value]) => {
      const renamed = Object.hasOwn(names, name) ? names[name] : name;
      return renamed != null && takes(renamed) ? [[renamed, value]] : [];
    }),
  );
};

/** The prompt, query or code of a call, even if the server has another name for it. */
export const mainArgument = ({ builtin, route }: BuiltinUse, fromModel: JsonObject): string => {
  const args = withOpenAiNames(route, fromModel);
  return [args[builtin.subject], ...Object.values(args)].map(asString).find(Boolean) ?? "";
};

/** Reads a built-in's result. An error in the payload is a failure like any other. */
export const interpret = ({ builtin }: BuiltinUse, returned: ToolResult): Interpreted => {
  const payloads = payloadsOf(returned);
  const reports = payloads.filter((payload) => builtin.mayReportError?.(payload) ?? true);
  const failure = returned.failure ?? (errorIn(reports) === undefined ? undefined : REPORTED);
  const result = { ...returned, failure };
  const interpreted = builtin.interpret?.(result, payloads) ?? { result };
  return { ...interpreted, result: { ...interpreted.result, notice: returned.notice } };
};

const withOpenAiNames = (config: BuiltinToolConfig, fields: JsonObject): JsonObject =>
  Object.fromEntries(Object.keys(fields).map((name) => [openAiName(config, name), fields[name]]));

const openAiName = ({ arguments: names }: BuiltinToolConfig, name: string): string =>
  Object.keys(names).find((key) => names[key] === name) ?? name;
