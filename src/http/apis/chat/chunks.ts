// Turns a response's events into the chunks of a streamed chat completion.
import { toHttpError } from "../../../domain/errors.ts";
import { type JsonObject, stringifyJson } from "../../../domain/json.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { COMMENT, type SseFormat } from "../../transport/sse.ts";
import {
  finishReasonOf,
  headOf,
  messageOf,
  Paragraphs,
  toLogprobs,
  toToolCall,
  usageOf,
} from "./completion.ts";

/** The frames of one stream. */
export class ChunkWriter implements SseFormat {
  readonly #withUsage: boolean;
  /** What every chunk's frame begins with, once the response has begun. */
  #head: string | undefined;
  readonly #texts = new Paragraphs();
  readonly #refusals = new Paragraphs();
  readonly #thoughts = new Paragraphs();
  /** The reasoning items that have raw text, whose summaries would say the same again. */
  readonly #hasRawText = new Set<string>();
  /** The place of each call among the client's, by the id of its item. */
  readonly #calls = new Map<string, number>();

  constructor(withUsage: boolean) {
    this.#withUsage = withUsage;
  }

  get hasBegun(): boolean {
    return this.#head !== undefined;
  }

  /** An empty chunk, since a comment does not reset a timer that waits for chunks. */
  readonly keepalive = (): string => this.hasBegun ? this.#chunk({}) : COMMENT;

  readonly error: SseFormat["error"] = (error) =>
    `data: ${stringifyJson({ error: toHttpError(error).error })}\n\n`;

  readonly done = "data: [DONE]\n\n";

  /** The frames for some events. Those that end the answer come from `end`. */
  read(batch: ReadonlyArray<ResponseEvent>): string {
    let frames = "";
    for (const event of batch) frames += this.#frame(event);
    return frames;
  }

  end(response: ResponseObject): string {
    // A fallback may have taken over since the first chunk.
    this.#setHead(response);
    const { annotations } = messageOf(response);
    const citations = annotations.length > 0 ? this.#chunk({ annotations }) : "";
    const usage = this.#withUsage
      ? `${this.#head}],"usage":${stringifyJson(usageOf(response))}}\n\n`
      : "";
    return citations + this.#chunk({}, null, finishReasonOf(response)) + usage;
  }

  #setHead(response: ResponseObject): void {
    const head = stringifyJson(headOf(response, "chat.completion.chunk"));
    this.#head = `data: ${head.slice(0, -1)},"choices":[`;
  }

  #frame(event: ResponseEvent): string {
    switch (event.type) {
      case "response.created":
        this.#setHead(event.response);
        return this.#chunk({ role: "assistant", content: "" });
      case "response.output_text.delta": {
        const content = this.#texts.add(event.item_id, event.delta);
        return this.#chunk({ content }, toLogprobs(event.logprobs));
      }
      case "response.refusal.delta":
        return this.#chunk({ refusal: this.#refusals.add(event.item_id, event.delta) });
      case "response.reasoning_text.delta":
        this.#hasRawText.add(event.item_id);
        return this.#thought(event.item_id, event.delta);
      case "response.reasoning_summary_text.delta":
        if (this.#hasRawText.has(event.item_id)) return "";
        return this.#thought(`${event.item_id}.${event.summary_index}`, event.delta);
      case "response.output_item.added": {
        const call = toToolCall(event.item);
        if (call === undefined) return "";
        this.#calls.set(event.item.id, this.#calls.size);
        return this.#call(event.item.id, call);
      }
      case "response.function_call_arguments.delta":
        return this.#call(event.item_id, { function: { arguments: event.delta } });
      case "response.custom_tool_call_input.delta":
        return this.#call(event.item_id, { custom: { input: event.delta } });
      default:
        return "";
    }
  }

  #thought(part: string, text: string): string {
    return this.#chunk({ reasoning_content: this.#thoughts.add(part, text) });
  }

  #call(itemId: string, fields: JsonObject): string {
    return this.#chunk({ tool_calls: [{ index: this.#calls.get(itemId), ...fields }] });
  }

  #chunk(delta: JsonObject, logprobs: JsonObject | null = null, reason: string | null = null) {
    const choice = stringifyJson({ index: 0, delta, logprobs, finish_reason: reason });
    return `${this.#head}${choice}]${this.#withUsage ? ',"usage":null' : ""}}\n\n`;
  }
}
