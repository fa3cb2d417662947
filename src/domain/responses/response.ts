import { Schema } from "effect";
import { AnyObject, Typed } from "./fields.ts";
import { OutputItem } from "./items.ts";
import { ToolChoice } from "./tools.ts";

const OptionalText = Schema.NullOr(Schema.String);
const OptionalNumber = Schema.NullOr(Schema.Number);

export const WireError = Schema.Struct({
  message: Schema.String,
  type: Schema.String,
  param: OptionalText,
  code: Schema.String,
});
export type WireError = typeof WireError.Type;

const Usage = Schema.Struct({
  input_tokens: Schema.Number,
  input_tokens_details: Schema.Struct({ cached_tokens: Schema.Number }),
  output_tokens: Schema.Number,
  output_tokens_details: Schema.Struct({ reasoning_tokens: Schema.Number }),
  total_tokens: Schema.Number,
});
export type WireUsage = typeof Usage.Type;

/** A response, as `POST /v1/responses` returns it and as its lifecycle events carry it. */
export const ResponseObject = Schema.Struct({
  id: Schema.String,
  object: Schema.Literal("response"),
  created_at: Schema.Number,
  completed_at: OptionalNumber,
  status: Schema.Literal("queued", "in_progress", "completed", "incomplete", "failed", "cancelled"),
  error: Schema.NullOr(WireError),
  incomplete_details: Schema.NullOr(Schema.Struct({ reason: Schema.String })),
  output: Schema.Array(OutputItem),
  usage: Schema.NullOr(Usage),

  model: Schema.String,
  instructions: OptionalText,
  tools: Schema.Array(Typed),
  tool_choice: ToolChoice,
  parallel_tool_calls: Schema.Boolean,
  max_tool_calls: OptionalNumber,
  max_output_tokens: OptionalNumber,
  temperature: Schema.Number,
  top_p: Schema.Number,
  presence_penalty: Schema.Number,
  frequency_penalty: Schema.Number,
  top_logprobs: Schema.Number,
  text: AnyObject,
  reasoning: AnyObject,
  truncation: Schema.String,
  store: Schema.Boolean,
  background: Schema.Boolean,
  previous_response_id: OptionalText,
  conversation: Schema.optional(Schema.Struct({ id: Schema.String })),
  metadata: Schema.Record({ key: Schema.String, value: Schema.String }),
  user: OptionalText,
  safety_identifier: OptionalText,
  service_tier: Schema.String,
  prompt_cache_key: OptionalText,
  prompt_cache_retention: OptionalText,
});
export type ResponseObject = typeof ResponseObject.Type;
