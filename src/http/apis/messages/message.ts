// The Messages API's events, and the parts of a message that come from whole items and responses.
import { asObject, asObjects, asString, type JsonObject, parseJson } from "../../../domain/json.ts";
import { errorText } from "../../../domain/responses/input.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import {
  callUsageOf,
  type ResponseObject,
  stopSequenceOf,
} from "../../../domain/responses/response.ts";
import { NO_USAGE, toWireUsage, type WireUsage } from "../../../domain/responses/usage.ts";
import { withPrefix } from "./carried.ts";

export type Block = JsonObject & { readonly type: string };

export type MessageEvent =
  | { readonly type: "message_start"; readonly message: JsonObject }
  | { readonly type: "content_block_start"; readonly index: number; readonly content_block: Block }
  | { readonly type: "content_block_delta"; readonly index: number; readonly delta: Block }
  | { readonly type: "content_block_stop"; readonly index: number }
  | { readonly type: "message_delta"; readonly delta: JsonObject; readonly usage: JsonObject }
  | { readonly type: "message_stop" | "ping" };

const NOTHING_USED = toWireUsage(NO_USAGE);

export const messageStart = (id: string, model: string): MessageEvent => ({
  type: "message_start",
  message: {
    id,
    type: "message",
    role: "assistant",
    // Claude Code drops the thinking blocks of a model that it did not ask for.
    model,
    content: [],
    stop_reason: null,
    stop_sequence: null,
    usage: toUsage(NOTHING_USED),
  },
});

export const messageDelta = (response: ResponseObject): MessageEvent => {
  const calls = callUsageOf(response);
  const searches = response.output.filter(({ type }) => type === "web_search_call").length;
  return {
    type: "message_delta",
    delta: { stop_reason: stopReasonOf(response), stop_sequence: stopSequenceOf(response) ?? null },
    usage: {
      ...toUsage(response.usage ?? NOTHING_USED),
      // Without these, Claude Code takes the sum for the size of its context.
      ...calls.length > 1 && {
        iterations: calls.map(({ isSummary, usage }) => ({
          type: isSummary ? "compaction" : "message",
          ...toUsage(usage),
        })),
      },
      ...searches > 0 &&
        { server_tool_use: { web_search_requests: searches, web_fetch_requests: 0 } },
    },
  };
};

/** Unlike OpenAI's, Anthropic's `input_tokens` leaves out what was read from or put in a cache. */
const toUsage = ({ input_tokens, input_tokens_details, output_tokens }: typeof WireUsage.Type) => {
  const { cached_tokens: read, cache_write_tokens: written = 0 } = input_tokens_details;
  return {
    input_tokens: Math.max(input_tokens - read - written, 0),
    cache_creation_input_tokens: written,
    cache_read_input_tokens: read,
    output_tokens,
  };
};

const stopReasonOf = (response: ResponseObject): string => {
  const { status, output, incomplete_details } = response;
  if (status !== "completed") {
    const reason = incomplete_details?.reason;
    if (reason === "content_filter") return "refusal";
    return reason === "max_messages" ? "pause_turn" : "max_tokens";
  }
  if (output.some(({ type }) => type === "function_call")) return "tool_use";
  if (stopSequenceOf(response) !== undefined) return "stop_sequence";
  const refuses = (item: OutputItem) =>
    item.type === "message" && item.content.some(({ type }) => type === "refusal");
  return output.some(refuses) ? "refusal" : "end_turn";
};

/** A call's input must be an object, even if the model broke off or wrote something else. */
const inputOf = (args: string): JsonObject => asObject(parseJson(args));

const CUT_OFF = "This call was cut off, so its outcome is unknown. It may have run.";

export const mcpBlocks = (call: Extract<OutputItem, { type: "mcp_call" }>): Array<Block> => {
  const { name, server_label: server_name, output, error } = call;
  const id = withPrefix("mcptoolu", call.id);
  const text = error ? errorText(error) : output ?? CUT_OFF;
  return [
    { type: "mcp_tool_use", id, name, server_name, input: inputOf(call.arguments) },
    {
      type: "mcp_tool_result",
      tool_use_id: id,
      is_error: call.status !== "completed",
      content: [{ type: "text", text }],
    },
  ];
};

export const webSearchBlocks = (call: JsonObject): Array<Block> => {
  const id = withPrefix("srvtoolu", asString(call.id));
  const { query, sources } = asObject(call.action);
  // The text of the results is in the round's seal.
  const results = asObjects(sources).map(({ url }) => ({
    type: "web_search_result",
    url,
    title: url,
    encrypted_content: "",
    page_age: null,
  }));
  const content = call.status === "completed"
    ? results
    : { type: "web_search_tool_result_error", error_code: "unavailable" };
  return [
    { type: "server_tool_use", id, name: "web_search", input: { query: asString(query) } },
    { type: "web_search_tool_result", tool_use_id: id, content },
  ];
};

/** Builds the message that a stream's events describe, so that a blocking answer is the same. */
export class MessageBuilder {
  #fields: JsonObject = {};
  readonly #blocks: Array<Record<string, unknown>> = [];

  read(event: MessageEvent): void {
    if (event.type === "message_start") this.#fields = event.message;
    else if (event.type === "content_block_start") this.#blocks.push({ ...event.content_block });
    else if (event.type === "message_delta") {
      this.#fields = { ...this.#fields, ...event.delta, usage: event.usage };
    } else if (event.type === "content_block_delta") {
      const block = this.#blocks[event.index] ?? {};
      for (const [name, text] of Object.entries(event.delta)) {
        if (name !== "type") block[name] = asString(block[name]) + asString(text);
      }
    }
  }

  get message(): JsonObject {
    const content = this.#blocks.map(({ partial_json: json, ...block }) =>
      json === undefined ? block : { ...block, input: inputOf(asString(json)) }
    );
    return { ...this.#fields, content };
  }
}
