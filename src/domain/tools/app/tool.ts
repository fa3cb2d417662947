// Tools that an application writes in Effect, and passes to `Gateway.layer`.
import { Effect, identity, Schema, type Types } from "effect";
import type { JsonObject } from "../../json.ts";
import type { ToolResult } from "../result.ts";
import {
  ContentParts,
  fromCause,
  fromInvalidArguments,
  fromSuccess,
  type ResultFile,
} from "./results.ts";

const TypeId: unique symbol = Symbol.for("sluice/Tool");

const DEFAULT_LABEL = "app";

/**
 * A tool that Sluice runs in your own process. `R` is the services that it needs.
 *
 * @example
 * ```ts
 * const add = Tool.make({
 *   name: "add",
 *   description: "Adds two numbers.",
 *   parameters: Schema.Struct({ a: Schema.Number, b: Schema.Number }),
 *   readOnly: true,
 *   handler: ({ a, b }) => Effect.succeed(a + b),
 * });
 * const GatewayLive = Gateway.layer({}, { tools: [add] });
 * ```
 */
export interface Tool<out R = never> {
  readonly [TypeId]: { readonly _R: Types.Covariant<R> };
  readonly label: string;
  readonly name: string;
  readonly description: string;
  readonly readOnly: boolean;
  readonly needsApproval: boolean;
  /** @internal */
  readonly parameters: unknown;
  /** @internal */
  readonly run: RunTool<R>;
}

/** Runs one call. Every outcome but a defect or an interruption is a result. */
export type RunTool<R> = (
  args: JsonObject,
  context: Tool.Context,
) => Effect.Effect<ToolResult, never, R>;

// eslint-disable-next-line @typescript-eslint/no-namespace -- It holds only types, as Effect's do.
export declare namespace Tool {
  /** What `Tool.make` takes. */
  interface Options<Args, Encoded, SchemaNeeds, R> {
    /** Up to 128 letters, digits, `_`, `-` and `.`. The model knows the tool as `LABEL__NAME`. */
    readonly name: string;
    /** Tells the model what the tool is for. Tool search reads it too. */
    readonly description: string;
    /** The tools with one label are treated as one MCP server. It is `"app"` by default. */
    readonly label?: string;
    /** Decodes the model's arguments, which are a JSON object. Leave it out if there are none. */
    readonly parameters?: Schema.Schema<Args, Encoded, SchemaNeeds>;
    /** Says that the tool changes nothing, so its calls may overlap and a retry may repeat them. */
    readonly readOnly?: boolean;
    /** Makes each call wait for approval. Only a request that names the label gets such a tool. */
    readonly needsApproval?: boolean;
    /** Gives text, `Tool.content`, or a value to show as JSON. The model reads a failure too. */
    readonly handler: (args: NoInfer<Args>, context: Context) => Effect.Effect<unknown, unknown, R>;
  }

  /** Which response a call belongs to. */
  interface Context {
    readonly tenant: string;
    readonly responseId: string;
  }

  /** A result of several parts, made by `Tool.content`. */
  interface Content {
    readonly parts: ReadonlyArray<string | File>;
  }

  /** An image, a document or any other file. */
  type File = ResultFile;

  /** The services that a tool needs, or that any of a union of tools does. */
  type Requirements<T> = T extends Tool<infer R> ? R : never;
}

const NO_PARAMETERS = Schema.Struct({});

export const Tool = {
  /** Makes a tool. It is checked when the gateway is built, which may fail with a `ConfigError`. */
  make<Args = unknown, Encoded extends object = object, SchemaNeeds = never, R = never>(
    options: Tool.Options<Args, Encoded, SchemaNeeds, R>,
  ): Tool<SchemaNeeds | R> {
    const { name, description, handler } = options;
    const { label = DEFAULT_LABEL, readOnly = false, needsApproval = false } = options;
    const parameters = options.parameters ?? Schema.make<Args, Encoded>(NO_PARAMETERS.ast);
    return {
      [TypeId]: { _R: identity },
      label,
      name,
      description,
      readOnly,
      needsApproval,
      parameters,
      run: (given, context) =>
        Effect.matchEffect(Schema.decodeUnknown(parameters, { errors: "all" })(given), {
          onFailure: fromInvalidArguments,
          onSuccess: (args) =>
            Effect.matchCauseEffect(handler(args, context), {
              onFailure: fromCause,
              onSuccess: fromSuccess,
            }),
        }),
    };
  },

  /** A result with images or other files, and any text that goes with them. */
  content(...parts: ReadonlyArray<string | Tool.File>): Tool.Content {
    return new ContentParts(parts);
  },
};

export const isTool = (value: unknown): value is Tool<unknown> =>
  typeof value === "object" && value !== null && TypeId in value;
