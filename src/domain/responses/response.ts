import { Schema } from "effect";
import { AnyObject, Typed } from "./fields.ts";
import { OutputItem } from "./items.ts";
import { ToolChoice } from "./tools.ts";
import { WireUsage } from "./usage.ts";

const NullableText = Schema.NullOr(Schema.String);
const NullableNumber = Schema.NullOr(Schema.Number);

export const WireError = Schema.Struct({
  message: Schema.String,
  type: Schema.String,
  param: NullableText,
  code: Schema.String,
});
export type WireError = typeof WireError.Type;

/**
 * A response, as `POST /v1/responses` returns it and as its lifecycle events carry it.
 * @example
 * ```ts
 * const parseResponse = Schema.decodeUnknownSync(Schema.parseJson(ResponseObject));
 * ```
 */
export const ResponseObject = Schema.Struct({
  id: Schema.String,
  object: Schema.Literal("response"),
  created_at: Schema.Number,
  completed_at: NullableNumber,
  status: Schema.Literal("queued", "in_progress", "completed", "incomplete", "failed", "cancelled"),
  error: Schema.NullOr(WireError),
  incomplete_details: Schema.NullOr(Schema.Struct({ reason: Schema.String })),
  output: Schema.Array(OutputItem),
  usage: Schema.NullOr(WireUsage),

  model: Schema.String,
  instructions: NullableText,
  tools: Schema.Array(Typed),
  tool_choice: ToolChoice,
  parallel_tool_calls: Schema.Boolean,
  max_tool_calls: NullableNumber,
  max_output_tokens: NullableNumber,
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
  previous_response_id: NullableText,
  conversation: Schema.optional(Schema.Struct({ id: Schema.String })),
  metadata: Schema.Record({ key: Schema.String, value: Schema.String }),
  user: NullableText,
  safety_identifier: NullableText,
  service_tier: Schema.String,
  prompt_cache_key: NullableText,
  prompt_cache_retention: NullableText,
});
export type ResponseObject = typeof ResponseObject.Type;

/** @internal The stop sequence at which a response ended. Only an `ApiCaller` can give any. */
export const stopSequenceOf = (response: ResponseObject): string | undefined =>
  "stop_sequence" in response ? String(response.stop_sequence) : undefined;

/** @internal What one call to the model used. It made either a round or a summary. */
export interface CallUsage {
  readonly usage: typeof WireUsage.Type;
  readonly isSummary?: true;
}

/** @internal A response has these only if its client's profile has `listsUsage`. */
export const callUsageOf = (response: ResponseObject): ReadonlyArray<CallUsage> =>
  "call_usage" in response ? response.call_usage as ReadonlyArray<CallUsage> : [];
