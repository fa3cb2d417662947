// The items of a response's output. `OutputItem`, at the end, is their union.
import { Schema } from "effect";
import { AnyObject } from "./fields.ts";

const Status = Schema.Literal("in_progress", "completed", "incomplete");

const OutputText = Schema.Struct({
  type: Schema.Literal("output_text"),
  text: Schema.String,
  annotations: Schema.Array(Schema.Unknown),
  logprobs: Schema.Array(Schema.Unknown),
});
const Refusal = Schema.Struct({ type: Schema.Literal("refusal"), refusal: Schema.String });
const ReasoningText = Schema.Struct({
  type: Schema.Literal("reasoning_text"),
  text: Schema.String,
});
const SummaryText = Schema.Struct({ type: Schema.Literal("summary_text"), text: Schema.String });

export const ContentPart = Schema.Union(OutputText, Refusal, ReasoningText, SummaryText);
export type ContentPart = typeof ContentPart.Type;

const MessageItem = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("message"),
  status: Status,
  role: Schema.Literal("assistant"),
  content: Schema.Array(Schema.Union(OutputText, Refusal)),
  phase: Schema.optional(Schema.String),
});

const ReasoningItem = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("reasoning"),
  summary: Schema.Array(SummaryText),
  content: Schema.Array(ReasoningText),
  encrypted_content: Schema.optional(Schema.String),
});

const callFields = {
  id: Schema.String,
  status: Status,
  call_id: Schema.String,
  name: Schema.String,
  namespace: Schema.optional(Schema.String),
};

const FunctionCall = Schema.Struct({
  type: Schema.Literal("function_call"),
  ...callFields,
  arguments: Schema.String,
});

const CustomToolCall = Schema.Struct({
  type: Schema.Literal("custom_tool_call"),
  ...callFields,
  input: Schema.String,
});

const ToolSearchCall = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("tool_search_call"),
  status: Status,
  call_id: Schema.NullOr(Schema.String),
  execution: Schema.Literal("client", "server"),
  arguments: AnyObject,
});

const McpListTools = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("mcp_list_tools"),
  server_label: Schema.String,
  tools: Schema.Array(Schema.Struct({
    name: Schema.String,
    description: Schema.String,
    input_schema: AnyObject,
    annotations: Schema.Struct({ read_only: Schema.Boolean }),
  })),
  /** Why an optional server was left out. */
  error: Schema.optional(Schema.String),
});

const McpCallError = Schema.Union(
  Schema.Struct({
    type: Schema.Literal("mcp_tool_execution_error"),
    content: Schema.Array(Schema.Struct({
      type: Schema.Literal("text"),
      text: Schema.String,
      annotations: Schema.Null,
      meta: Schema.Null,
    })),
  }),
  Schema.Struct({
    type: Schema.Literal("mcp_protocol_error", "http_error"),
    code: Schema.Number,
    message: Schema.String,
  }),
);
export type McpCallError = typeof McpCallError.Type;

const McpCall = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("mcp_call"),
  status: Schema.Literal(...Status.literals, "failed"),
  server_label: Schema.String,
  name: Schema.String,
  arguments: Schema.String,
  approval_request_id: Schema.NullOr(Schema.String),
  output: Schema.NullOr(Schema.String),
  error: Schema.NullOr(McpCallError),
});

const McpApprovalRequest = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("mcp_approval_request"),
  server_label: Schema.String,
  name: Schema.String,
  arguments: Schema.String,
});

const CompactionItem = Schema.Struct({
  id: Schema.String,
  type: Schema.Literal("compaction"),
  encrypted_content: Schema.String,
});

const KNOWN_ITEMS = [
  MessageItem,
  ReasoningItem,
  FunctionCall,
  CustomToolCall,
  ToolSearchCall,
  McpListTools,
  McpCall,
  McpApprovalRequest,
  CompactionItem,
] as const;

/**
 * A Responses upstream may send items of any other type. Only the common ones are listed,
 * because a plain `string` here would stop `item.type` from narrowing the union.
 */
type CommonHostedType =
  | "web_search_call"
  | "file_search_call"
  | "code_interpreter_call"
  | "image_generation_call";

/** The other name is not exported, so that a program's declarations can write it out. */
export type HostedType = CommonHostedType;

const HostedItem = Schema.Struct({
  id: Schema.String,
  type: Schema.declare((type): type is CommonHostedType =>
    typeof type === "string" && KNOWN_ITEMS.every((item) => item.fields.type.literals[0] !== type)
  ),
}, AnyObject);

/**
 * One entry of a response's `output`.
 * @example
 * ```ts
 * const toolNameOf = (item: OutputItem) => item.type === "mcp_call" ? item.name : undefined;
 * ```
 */
export const OutputItem = Schema.Union(...KNOWN_ITEMS, HostedItem);
export type OutputItem = typeof OutputItem.Type;
