// Turns a finished response into a chat completion.
import { asNumber, asObjects, type JsonObject } from "../../../domain/json.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { AssistantMessage, ToolCall } from "./request.ts";

/** Makes one text of the texts of several items, with a blank line between them. */
export class Paragraphs {
  #item: string | undefined;
  /** The last two characters so far. */
  #end = "";
  #hasWords = false;

  /** Gives what to add for the next piece of an item's text. */
  add(item: string, text: string): string {
    if (text === "") return "";
    const isNew = item !== this.#item && this.#hasWords;
    const gap = !isNew || this.#end === "\n\n" ? "" : this.#end.endsWith("\n") ? "\n" : "\n\n";
    const added = gap + text;
    this.#item = item;
    this.#end = (this.#end + added.slice(-2)).slice(-2);
    this.#hasWords ||= /\S/.test(text);
    return added;
  }
}

type AnswerMessage = AssistantMessage & { readonly annotations: ReadonlyArray<JsonObject> };

/** The one message that a client gets for all the rounds of a response. */
export const messageOf = ({ output }: ResponseObject): AnswerMessage => {
  const [texts, refusals, thoughts] = [new Paragraphs(), new Paragraphs(), new Paragraphs()];
  let [content, refusal, reasoning] = ["", "", ""];
  const annotations: Array<JsonObject> = [];
  for (const item of output) {
    if (item.type === "reasoning") {
      reasoning += item.content.map(({ text }) => thoughts.add(item.id, text)).join("");
      const summary = item.content.length > 0 ? [] : item.summary;
      reasoning += summary.map(({ text }, at) => thoughts.add(`${item.id}.${at}`, text)).join("");
    }
    for (const part of item.type === "message" ? item.content : []) {
      if (part.type === "refusal") {
        refusal += refusals.add(item.id, part.refusal);
        continue;
      }
      content += texts.add(item.id, part.text);
      annotations.push(...citationsIn(part.annotations, content.length - part.text.length));
    }
  }
  const calls = output.flatMap((item) => toToolCall(item) ?? []);
  return {
    role: "assistant",
    // Clients expect text where there is nothing else.
    content: content === "" && (calls.length > 0 || refusal !== "") ? null : content,
    refusal: refusal || null,
    annotations,
    ...(reasoning !== "" && { reasoning_content: reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
};

const citationsIn = (annotations: ReadonlyArray<unknown>, offset: number) =>
  asObjects(annotations).filter(({ type }) => type === "url_citation").map((
    { type, url, title, start_index, end_index },
  ) => ({
    type,
    url_citation: {
      url,
      title,
      start_index: offset + (asNumber(start_index) ?? 0),
      end_index: offset + (asNumber(end_index) ?? 0),
    },
  }));

/** The call that an item makes to one of the client's tools. */
export const toToolCall = (item: OutputItem): ToolCall | undefined => {
  if (item.type === "function_call") {
    const { call_id: id, name, arguments: args } = item;
    return { id, type: "function", function: { name, arguments: args } };
  }
  if (item.type !== "custom_tool_call") return undefined;
  return { id: item.call_id, type: "custom", custom: { name: item.name, input: item.input } };
};

export const finishReasonOf = ({ status, incomplete_details, output }: ResponseObject): string => {
  if (status === "completed") return output.some(toToolCall) ? "tool_calls" : "stop";
  return incomplete_details?.reason === "content_filter" ? "content_filter" : "length";
};

export const usageOf = ({ usage }: ResponseObject): JsonObject | null =>
  usage && {
    prompt_tokens: usage.input_tokens,
    completion_tokens: usage.output_tokens,
    total_tokens: usage.total_tokens,
    prompt_tokens_details: usage.input_tokens_details,
    completion_tokens_details: usage.output_tokens_details,
  };

export const toLogprobs = (content: ReadonlyArray<unknown>): JsonObject | null =>
  content.length === 0 ? null : { content, refusal: null };

/** The fields that a completion, and each of its chunks, begins with. */
export const headOf = ({ id, created_at, model }: ResponseObject, object: string): JsonObject => ({
  id: id.replace("resp_", "chatcmpl-"),
  object,
  created: created_at,
  model,
});

export const toCompletion = (response: ResponseObject): JsonObject => {
  const tokens = response.output.flatMap((item) => item.type === "message" ? item.content : [])
    .flatMap((part) => part.type === "output_text" ? part.logprobs : []);
  return {
    ...headOf(response, "chat.completion"),
    choices: [{
      index: 0,
      message: messageOf(response),
      logprobs: toLogprobs(tokens),
      finish_reason: finishReasonOf(response),
    }],
    usage: usageOf(response),
  };
};
