// Turns a Chat request into a Responses request, and an error about that one into one about this.
import { Struct } from "effect";
import type { GatewayError } from "../../../domain/errors.ts";
import { asString, type JsonObject, withoutEmpty } from "../../../domain/json.ts";
import { reworded, withPlainAdvice } from "../errors.ts";
import {
  type AssistantMessage,
  type ChatRequest,
  type Message,
  type NamedTool,
  type Part,
  SHARED_FIELDS,
  type Tool,
  type ToolCall,
} from "./request.ts";

/** The input items that stand for each message. */
export type ItemsByMessage = ReadonlyArray<ReadonlyArray<JsonObject>>;

export const toResponsesRequest = (
  request: ChatRequest,
  items: ItemsByMessage,
  store: boolean,
): JsonObject => {
  const { tools, web_search_options: search, reasoning_effort: effort, verbosity } = request;
  const format = toFormat(request.response_format);
  return {
    ...request.forwarded,
    ...withoutEmpty({
      ...Struct.pick(request, ...SHARED_FIELDS),
      input: items.flat(),
      tools: search ? [...tools?.map(toTool) ?? [], toSearchTool(search)] : tools?.map(toTool),
      tool_choice: toToolChoice(request.tool_choice),
      max_output_tokens: request.max_completion_tokens ?? request.max_tokens,
      text: format || verbosity ? withoutEmpty({ format, verbosity }) : undefined,
      reasoning: effort ? { effort } : undefined,
      include: request.logprobs ? ["message.output_text.logprobs"] : undefined,
      store,
    }),
  };
};

export const toItems = (message: Message): ReadonlyArray<JsonObject> => {
  if (message.role === "assistant") return assistantItems(message);
  const { role, content } = message;
  const parts = typeof content === "string" ? content : content?.map(toPart) ?? "";
  return role === "tool"
    ? [{ type: "function_call_output", call_id: message.tool_call_id, output: parts }]
    : [{ role, content: parts }];
};

const assistantItems = (message: AssistantMessage): ReadonlyArray<JsonObject> => {
  const reasoning = message.reasoning_content || asString(message.reasoning);
  const content = textIn(message);
  return [
    ...reasoning === ""
      ? []
      : [{ type: "reasoning", content: [{ type: "reasoning_text", text: reasoning }] }],
    ...content === "" ? [] : [{ role: "assistant", content }],
    ...message.tool_calls?.map(toCallItem) ?? [],
  ];
};

/** All the text of a message, with any refusal. */
export const textIn = (message: Message): string => {
  const { content } = message;
  const text = typeof content === "string" ? content : content?.map(textOfPart).join("") ?? "";
  return message.role === "assistant" ? text + (message.refusal ?? "") : text;
};

const textOfPart = (part: Part) =>
  part.type === "text" ? part.text : part.type === "refusal" ? part.refusal : "";

export const toCallItem = (call: ToolCall): JsonObject =>
  call.type === "custom" ? { type: "custom_tool_call", call_id: call.id, ...call.custom } : {
    type: "function_call",
    call_id: call.id,
    name: call.function.name,
    arguments: call.function.arguments ?? "",
  };

const toPart = (part: Part): JsonObject => {
  if (part.type === "file") return { type: "input_file", ...withoutEmpty(part.file) };
  if (part.type !== "image_url") return { type: "input_text", text: textOfPart(part) };
  const image = typeof part.image_url === "string" ? { url: part.image_url } : part.image_url;
  return withoutEmpty({ type: "input_image", image_url: image.url, detail: image.detail });
};

const toTool = (tool: Tool): JsonObject => {
  if (tool.type === "function") return { type: "function", ...tool.function };
  const { format } = tool.custom;
  const grammar = format?.type === "grammar" && { format: { type: "grammar", ...format.grammar } };
  return { type: "custom", ...tool.custom, ...grammar };
};

const toSearchTool = (options: NonNullable<ChatRequest["web_search_options"]>): JsonObject => {
  const { search_context_size, user_location: location } = options;
  const user_location = location && { ...location.approximate, type: "approximate" };
  return withoutEmpty({ type: "web_search", search_context_size, user_location });
};

const toReference = (tool: NamedTool): JsonObject => ({
  type: tool.type,
  name: (tool.type === "function" ? tool.function : tool.custom).name,
});

const toToolChoice = (choice: ChatRequest["tool_choice"]): unknown => {
  if (choice == null || typeof choice === "string") return choice;
  if (choice.type !== "allowed_tools") return toReference(choice);
  const { mode, tools } = choice.allowed_tools;
  return { type: "allowed_tools", mode, tools: tools.map(toReference) };
};

const toFormat = (format: ChatRequest["response_format"]): JsonObject | null | undefined =>
  format?.type === "json_schema"
    ? { type: format.type, ...format.json_schema, schema: format.json_schema.schema ?? {} }
    : format;

/** Makes an error name the field of the Chat request that its `param` was made from. */
export const inChatTerms =
  (request: ChatRequest, items: ItemsByMessage) => (error: GatewayError): GatewayError => {
    if (error._tag !== "RequestError" || error.param === undefined) return error;
    const param = error.param
      .replace(/^input\[(\d+)\]/, (_, at) => `messages[${messageAt(items, Number(at))}]`)
      .replace(/^input$/, "messages")
      .replace(/\.call_id$/, ".tool_call_id")
      .replace(/\.file_id$/, ".file.file_id")
      .replace(
        /^tools\[(\d+)\](?=\.)/,
        (path, at) => `${path}.${request.tools?.[Number(at)]?.type ?? "function"}`,
      );
    const message = error.message.replace(`'${error.param}'`, () => `'${param}'`);
    return withChatAdvice(reworded(error, { param, message }));
  };

export const withChatAdvice = (error: GatewayError): GatewayError =>
  error._tag === "RequestError"
    ? reworded(error, { message: withPlainAdvice(error.message) })
    : error;

const messageAt = (items: ItemsByMessage, position: number): number => {
  let count = 0;
  return items.findIndex(({ length }) => (count += length) > position);
};
