// The input items that Sluice reads. Fields that are not named here are accepted and ignored.
import { Schema } from "effect";
import { AnyObject, maybe, Name, Typed } from "./fields.ts";

const textPart = <Type extends string>(type: Type) =>
  Schema.Struct({ type: Schema.Literal(type), text: Schema.String });

// One literal for each member, or Schema cannot tell which member a faulty part was meant to be.
const InputPart = Schema.Union(
  textPart("input_text"),
  textPart("output_text"),
  textPart("text"),
  Schema.Struct({ type: Schema.Literal("refusal"), refusal: Schema.String }),
  Schema.Struct({
    type: Schema.Literal("input_image"),
    image_url: Name,
    detail: maybe(Schema.String),
  }),
  Schema.Struct({ type: Schema.Literal("input_file") }, AnyObject),
);

const Content = Schema.Union(Schema.String, Schema.Array(InputPart));
export type Content = typeof Content.Type;

export const InputMessage = Schema.Struct({
  role: Schema.Literal("user", "assistant", "system", "developer"),
  content: Content,
  phase: maybe(Schema.String),
});

const Texts = maybe(Schema.Array(Schema.Struct({ text: Schema.String })));

export const InputReasoning = Schema.Struct({
  summary: Texts,
  content: Texts,
  encrypted_content: maybe(Schema.String),
});

const callFields = { call_id: Name, name: Name, namespace: maybe(Schema.String) };

export const InputFunctionCall = Schema.Struct({ ...callFields, arguments: Schema.String });

export const InputCustomCall = Schema.Struct({ ...callFields, input: Schema.String });

/** The output of a function or of a custom tool. */
export const InputFunctionOutput = Schema.Struct({ call_id: Name, output: Content });

/** An item that declares tools. */
export const InputTools = Schema.Struct({ tools: Schema.Array(Typed) });

export const InputSearchCall = Schema.Struct({ call_id: Name, arguments: Schema.Unknown });

export const InputSearchOutput = Schema.Struct({ call_id: Name, ...InputTools.fields });

export const InputMcpCall = Schema.Struct({
  id: maybe(Schema.String),
  server_label: Name,
  name: Name,
  arguments: Schema.String,
  output: maybe(Schema.String),
  error: maybe(Schema.Union(Schema.String, AnyObject)),
});
