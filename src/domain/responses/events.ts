import { Schema } from "effect";
import { ContentPart, OutputItem } from "./items.ts";
import { ResponseObject, WireError } from "./response.ts";

const event = <const Types extends readonly [string, ...string[]], F extends Schema.Struct.Fields>(
  types: Types,
  fields: F,
) => Schema.Struct({ type: Schema.Literal(...types), sequence_number: Schema.Number, ...fields });

const inItem = { item_id: Schema.String, output_index: Schema.Number };
const inContent = { ...inItem, content_index: Schema.Number };
const inSummary = { ...inItem, summary_index: Schema.Number };
const delta = Schema.String;
const text = Schema.String;
const logprobs = Schema.Array(Schema.Unknown);

/**
 * One event of a streamed response.
 * @example
 * ```ts
 * const textOf = (event: ResponseEvent) =>
 *   event.type === "response.output_text.delta" ? event.delta : "";
 * ```
 */
export const ResponseEvent = Schema.Union(
  event([
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.completed",
    "response.incomplete",
    "response.failed",
  ], { response: ResponseObject }),
  // OpenAI's types declare a flat error, but its API sends a nested one. Clients read either.
  event(["error"], {
    code: Schema.String,
    message: Schema.String,
    param: Schema.NullOr(Schema.String),
    error: WireError,
  }),
  event(["response.output_item.added", "response.output_item.done"], {
    output_index: Schema.Number,
    item: OutputItem,
  }),
  event(["response.content_part.added", "response.content_part.done"], {
    ...inContent,
    part: ContentPart,
  }),
  event(["response.output_text.delta"], { ...inContent, delta, logprobs }),
  event(["response.output_text.done"], { ...inContent, text, logprobs }),
  event(["response.refusal.delta", "response.reasoning_text.delta"], { ...inContent, delta }),
  event(["response.refusal.done"], { ...inContent, refusal: text }),
  event(["response.reasoning_text.done"], { ...inContent, text }),
  event(["response.reasoning_summary_part.added", "response.reasoning_summary_part.done"], {
    ...inSummary,
    part: ContentPart,
  }),
  event(["response.reasoning_summary_text.delta"], { ...inSummary, delta }),
  event(["response.reasoning_summary_text.done"], { ...inSummary, text }),
  event([
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
    "response.mcp_call_arguments.delta",
  ], { ...inItem, delta }),
  event(["response.custom_tool_call_input.done"], { ...inItem, input: text }),
  event(["response.function_call_arguments.done"], {
    ...inItem,
    name: Schema.String,
    arguments: text,
  }),
  event(["response.mcp_call_arguments.done"], { ...inItem, arguments: text }),
  event([
    "response.mcp_list_tools.in_progress",
    "response.mcp_list_tools.completed",
    "response.mcp_list_tools.failed",
    "response.mcp_call.in_progress",
    "response.mcp_call.completed",
    "response.mcp_call.failed",
  ], inItem),
  event([
    "response.image_generation_call.in_progress",
    "response.image_generation_call.generating",
    "response.image_generation_call.completed",
    "response.web_search_call.in_progress",
    "response.web_search_call.searching",
    "response.web_search_call.completed",
    "response.file_search_call.in_progress",
    "response.file_search_call.searching",
    "response.file_search_call.completed",
    "response.code_interpreter_call.in_progress",
    "response.code_interpreter_call.interpreting",
    "response.code_interpreter_call.completed",
  ], inItem),
  event(["response.image_generation_call.partial_image"], {
    ...inItem,
    partial_image_index: Schema.Number,
    partial_image_b64: Schema.String,
    output_format: Schema.String,
    size: Schema.optional(Schema.String),
  }),
  event(["response.code_interpreter_call_code.delta"], { ...inItem, delta }),
  event(["response.code_interpreter_call_code.done"], { ...inItem, code: text }),
);
export type ResponseEvent = typeof ResponseEvent.Type;

type Unnumbered<Event> = Event extends unknown ? Omit<Event, "sequence_number"> : never;
export type UnnumberedEvent = Unnumbered<ResponseEvent>;

/**
 * The last events of a response. A cancelled one ends as incomplete, since OpenAI has no event for
 * it and its SDKs throw on a type that they do not know.
 */
export const terminalEvents = (response: ResponseObject): ReadonlyArray<UnnumberedEvent> => {
  const { status, error } = response;
  const phase = status === "completed" || status === "failed" ? status : "incomplete";
  const last = { type: `response.${phase}`, response } as const;
  return error === null ? [last] : [errorEvent(error), last];
};

export const isTerminal = (event: ResponseEvent | undefined): boolean =>
  event?.type === "response.completed" || event?.type === "response.incomplete" ||
  event?.type === "response.failed";

export const errorEvent = (error: WireError): UnnumberedEvent => {
  const { code, message, param } = error;
  return { type: "error", code, message, param, error };
};
