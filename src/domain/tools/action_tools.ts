// The client's tools that have no name or schema in a request: `shell`, `local_shell` and
// `apply_patch`. Only OpenAI's models know them, so each is described here as a function.
import { Either, JSONSchema, Record, Schema } from "effect";
import { argumentsOf, type Call } from "../conversation/context.ts";
import { decode, formatPath } from "../decode.ts";
import {
  asObject,
  asObjects,
  asString,
  isObject,
  type JsonObject,
  stringifyJson,
  withoutEmpty,
} from "../json.ts";
import { coerceArguments } from "../repair/argument_types.ts";

export interface ActionTool {
  /** The tool's `type` in a request, and the function's name. Its items are `TYPE_call`. */
  readonly type: "shell" | "local_shell" | "apply_patch";
  readonly idPrefix: string;
  readonly description: string;
  /** The function's arguments. */
  readonly schema: Schema.Schema.AnyNoContext;
  /** The field of a call's item that holds the arguments. */
  readonly field: "action" | "operation";
  /** What the item must have in that field beyond the arguments. */
  readonly defaults: JsonObject;
  /** The item's other fields. */
  readonly itemFields?: JsonObject;
}

const text = (description: string) => Schema.NonEmptyString.annotations({ description });

const count = (description: string) => Schema.optional(Schema.Int.annotations({ description }));

const TIMEOUT = count("The time limit, in milliseconds.");

const SHELL: ActionTool = {
  type: "shell",
  idPrefix: "sh",
  description: "Runs shell commands on the user's machine, and returns the output of each.",
  schema: Schema.Struct({
    commands: Schema.Array(Schema.String).pipe(Schema.minItems(1)).annotations({
      description: 'Whole command lines, which run in order. For example: ["ls -l", "git status"]',
    }),
    timeout_ms: TIMEOUT,
    max_output_length: count("The most characters of output to return."),
  }),
  field: "action",
  defaults: { timeout_ms: null, max_output_length: null },
  itemFields: { environment: null },
};

const LOCAL_SHELL: ActionTool = {
  type: "local_shell",
  idPrefix: "lsh",
  description: "Runs one program on the user's machine, and returns its output.",
  schema: Schema.Struct({
    command: Schema.Array(Schema.String).pipe(Schema.minItems(1)).annotations({
      description: 'The program and then each argument. For example: ["bash", "-c", "ls | wc -l"]',
    }),
    working_directory: Schema.optional(text("The folder to run it in.")),
    env: Schema.optional(
      Schema.Record({ key: Schema.String, value: Schema.String })
        .annotations({ description: "Environment variables to set." }),
    ),
    timeout_ms: TIMEOUT,
    user: Schema.optional(text("The user to run it as.")),
  }),
  field: "action",
  defaults: { type: "exec", env: {} },
};

const DIFF_FORMAT = 'For create_file, every line of the new file, each starting with "+". ' +
  'For update_file, one or more hunks. A hunk is a line "@@", and then lines that start with ' +
  '" " (unchanged), "-" (removed) or "+" (added). Give about three unchanged lines around each ' +
  "change, and no line numbers or file headers. Leave it out for delete_file.";

const APPLY_PATCH: ActionTool = {
  type: "apply_patch",
  idPrefix: "apc",
  description: "Creates, changes or deletes one file on the user's machine.",
  schema: Schema.Struct({
    type: Schema.Literal("create_file", "update_file", "delete_file"),
    path: text("The file's path."),
    diff: Schema.optional(Schema.String.annotations({ description: DIFF_FORMAT })),
  }).pipe(Schema.filter(({ type, diff }) => type === "delete_file" || diff !== undefined, {
    description: 'an object with a "diff", unless it deletes a file',
    jsonSchema: {},
  })),
  field: "operation",
  defaults: {},
};

const ACTION_TOOLS = [SHELL, LOCAL_SHELL, APPLY_PATCH];

/** The entry for a request's tool. A shell in a container has none, since the upstream runs it. */
export const actionToolOf = ({ type, environment }: JsonObject): ActionTool | undefined =>
  (asObject(environment).type ?? "local") === "local"
    ? ACTION_TOOLS.find((tool) => tool.type === type)
    : undefined;

/** The entry for the item of a call. */
export const actionToolOfCall = ({ type }: JsonObject): ActionTool | undefined =>
  ACTION_TOOLS.find((tool) => `${tool.type}_call` === type);

export const parametersOf = ({ schema }: ActionTool): JsonObject => {
  const { properties, required } = asObject(JSONSchema.fromAST(schema.ast, { definitions: {} }));
  const untitled = Record.map(asObject(properties), (one) => Record.remove(asObject(one), "title"));
  return { type: "object", properties: untitled, required };
};

/** A shell's skills are folders of instructions, which the model has to read for itself. */
export const describeSkills = ({ environment }: JsonObject): ReadonlyArray<string> =>
  asObjects(asObject(environment).skills).map(({ name, path, description }) =>
    `The skill ${asString(name)} is in ${asString(path)}/SKILL.md. ${asString(description)}`
  );

/**
 * Checks the model's arguments, which a client would run unchecked or could not parse. It gives
 * them in their plain form, or else what to tell the model.
 */
export const checkAction = (tool: ActionTool, call: Call): Either.Either<string, string> => {
  const fields = withoutEmpty(argumentsOf(call) ?? {});
  return Either.mapBoth(decode(tool.schema as Schema.Schema<unknown>, fields), {
    onRight: (action) => stringifyJson(action),
    onLeft: (issue) => {
      const subject = issue.path.length > 0 ? `"${formatPath(issue.path)}"` : "the arguments";
      const fault = "expected" in issue ? `must be ${issue.expected}` : "is missing";
      return `Nothing ran, because ${subject} ${fault}.`;
    },
  });
};

/** Takes off the item's own wrapper, mends the types, and makes a list of a single command. */
export const repairAction = (tool: ActionTool, call: Call): Call => {
  const given = argumentsOf(call) ?? {};
  const wrapped = given[tool.field];
  const args = stringifyJson(withoutEmpty(isObject(wrapped) ? wrapped : given));
  const coerced = { ...call, arguments: coerceArguments(args, parametersOf(tool)) };
  const { commands, ...rest } = argumentsOf(coerced) ?? {};
  if (typeof commands !== "string") return coerced;
  return { ...call, arguments: stringifyJson({ commands: [commands], ...rest }) };
};

/** The fields of the item for a call that `checkAction` has passed. */
export const actionFields = (tool: ActionTool, call: Call): JsonObject => ({
  [tool.field]: { ...tool.defaults, ...argumentsOf(call) },
  ...tool.itemFields,
});

/** The reverse of `actionFields`. */
export const actionArguments = ({ field, defaults }: ActionTool, item: JsonObject): string =>
  stringifyJson(Record.filter(
    asObject(item[field]),
    (value, name) =>
      value !== null && stringifyJson(value) !== stringifyJson(defaults[name] ?? null),
  ));
