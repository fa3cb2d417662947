// The request bodies of the Responses API and of the Conversations API.
import { Schema } from "effect";
import { isObject, mapValues, rounded } from "../json.ts";
import { AnyObject, decimalIn, integerFrom, maybe, Metadata, Name, Typed } from "./fields.ts";
import { ToolChoice } from "./tools.ts";

const TextFormat = Schema.Union(
  Schema.Struct({ type: Schema.Literal("text") }),
  Schema.Struct({ type: Schema.Literal("json_object") }),
  Schema.Struct({
    type: Schema.Literal("json_schema"),
    name: Name,
    schema: AnyObject,
    description: maybe(Schema.String),
    strict: maybe(Schema.Boolean),
  }),
);

const fields = {
  model: Name,
  input: maybe(Schema.Union(Schema.String, Schema.Array(AnyObject))),
  instructions: maybe(Schema.String),
  stream: maybe(Schema.Boolean),
  stream_options: maybe(AnyObject),

  tools: maybe(Schema.Array(Typed)),
  tool_choice: maybe(ToolChoice),
  parallel_tool_calls: maybe(Schema.Boolean),
  max_tool_calls: maybe(integerFrom(1)),

  temperature: maybe(decimalIn(0, 2)),
  top_p: maybe(decimalIn(0, 1)),
  presence_penalty: maybe(decimalIn(-2, 2)),
  frequency_penalty: maybe(decimalIn(-2, 2)),
  top_logprobs: maybe(integerFrom(0)),
  max_output_tokens: maybe(integerFrom(1)),
  text: maybe(Schema.Struct({ format: maybe(TextFormat), verbosity: maybe(Schema.String) })),
  reasoning: maybe(
    Schema.Struct({ effort: maybe(Schema.String), summary: maybe(Schema.String) }, AnyObject),
  ),
  include: maybe(Schema.Array(Schema.String)),

  store: maybe(Schema.Boolean),
  background: maybe(Schema.Boolean),
  previous_response_id: maybe(Schema.String),
  conversation: maybe(Schema.Union(Name, Schema.Struct({ id: Name }))),
  prompt: maybe(AnyObject),
  context_management: maybe(Schema.Array(Schema.Struct({
    type: Schema.Literal("compaction"),
    compact_threshold: maybe(integerFrom(1000)),
  }))),
  truncation: maybe(Schema.Literal("auto", "disabled")),

  metadata: maybe(Metadata),
  client_metadata: Schema.optional(Schema.Unknown),
  user: maybe(Schema.String),
  safety_identifier: maybe(Schema.String),
  service_tier: maybe(Schema.String),
  prompt_cache_key: maybe(Schema.String),
  prompt_cache_retention: maybe(Schema.String),
};

/**
 * The body of `POST /v1/responses`. Input items and tools are checked by their `type` when the
 * request is prepared. Any other top-level field is forwarded to the model server.
 * @example
 * ```ts
 * const request: ResponseRequest = { model: "qwen3", input: "Hello", top_k: 20 };
 * ```
 */
export const ResponseRequest = Schema.Struct(fields, AnyObject);
export type ResponseRequest = typeof ResponseRequest.Type;

/** The fields that Sluice does not know, such as `top_k`. */
export const forwardedFields = (request: ResponseRequest): typeof AnyObject.Type =>
  Object.fromEntries(Object.entries(request).filter(([name]) => !Object.hasOwn(fields, name)));

/** Makes ordinary numbers of the fields that Sluice reads. A forwarded one keeps its digits. */
export const withRoundedSettings = (body: unknown, known: object = fields): unknown =>
  isObject(body)
    ? mapValues(body, (value, name) => Object.hasOwn(known, name) ? rounded(value) : value)
    : rounded(body);

export const wantsLogprobs = (request: ResponseRequest): boolean =>
  (request.top_logprobs ?? 0) > 0 || request.logprobs === true ||
  (request.include ?? []).includes("message.output_text.logprobs");

export const conversationOf = ({ conversation }: ResponseRequest): string | undefined =>
  typeof conversation === "string" ? conversation : conversation?.id;

/** The size at which a request wants compaction. `Infinity` means when the window is full. */
export const compactThreshold = ({ context_management }: ResponseRequest): number | undefined =>
  context_management?.map((entry) => entry.compact_threshold ?? Infinity)[0];

const Items = Schema.Array(AnyObject).pipe(
  Schema.maxItems(20, { identifier: "array_above_max_length", description: "at most 20 items" }),
);

export const NewConversation = Schema.Struct({ metadata: maybe(Metadata), items: maybe(Items) });
export const ConversationUpdate = Schema.Struct({ metadata: Schema.NullOr(Metadata) });
export const NewItems = Schema.Struct({ items: Items });
