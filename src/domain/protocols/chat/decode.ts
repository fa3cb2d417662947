import { asArray, asObject, asString, isObject, type JsonObject } from "../../json.ts";
import type { Usage } from "../../responses/usage.ts";
import {
  COMPLETED,
  type Draft,
  type ItemWriter,
  OUT_OF_TOKENS,
  readLogprobs,
  readUsage,
} from "../decode.ts";
import { failedWith, isErrorPayload } from "../errors.ts";
import type { Outcome } from "../events.ts";
import type { Decoder, Protocol } from "../protocol.ts";
import { ChatCalls } from "./tool_calls.ts";

/** Any other finish reason means that the model was done. */
const FINISH_REASONS: ReadonlyMap<string, Outcome> = new Map<string, Outcome>([
  ["length", OUT_OF_TOKENS],
  ["model_length", OUT_OF_TOKENS],
  ["max_tokens", OUT_OF_TOKENS],
  ["content_filter", { _tag: "Incomplete", reason: "content_filter" }],
  ["error", failedWith("The upstream stopped with the finish reason 'error'.")],
  ["abort", failedWith("The upstream stopped with the finish reason 'abort'.")],
]);

/** Chat Completions, which has no items: they are inferred from the kind of each delta. */
export const makeDecoder: Protocol["makeDecoder"] = (writer, { issuer }) => {
  const content = new ChatContent(writer, issuer);
  const calls = new ChatCalls(writer);
  let finish: Outcome | undefined;
  let usage: Usage | undefined;
  let sawChoice = false;
  let sawFinalUsage = false;

  const readDelta = (delta: JsonObject, logprobs: unknown) => {
    content.read(delta, isObject(logprobs) ? readLogprobs(logprobs.content) : undefined);
    const toolCalls = asArray(delta.tool_calls);
    if (toolCalls.length > 0) content.close();
    for (const call of toolCalls) calls.read(asObject(call));
  };

  const read: Decoder["read"] = (chunk, eventName) => {
    usage = readUsage(chunk.usage ?? asObject(chunk.x_groq).usage) ?? usage;
    const choices = asArray(chunk.choices);
    // A forwarded `n` brings more choices. A response has room for one.
    const choice = choices.find((one): one is JsonObject => isObject(one) && !one.index);
    if (choice) {
      sawChoice = true;
      readDelta(asObject(choice.delta ?? choice.message), choice.logprobs);
      const reason = asString(choice.finish_reason);
      // Some servers follow "length" with "stop".
      if (reason !== "") finish = FINISH_REASONS.get(reason) ?? finish ?? COMPLETED;
    }
    sawFinalUsage = choices.length === 0 && isObject(chunk.usage);
    if (eventName === "error" || isErrorPayload(chunk)) return failedWith(chunk);
    return choice?.error ? failedWith(choice) : undefined;
  };

  // Snowflake gives no finish reason. Its answer counts as complete unless a call is half written.
  const outcomeSoFar = (sawDone: boolean) =>
    finish ??
      (sawChoice && (sawDone || sawFinalUsage) && calls.allComplete() ? COMPLETED : undefined);

  return {
    read,
    readWhole: (body) => read(withNumberedCalls(body)) ?? outcomeSoFar(true),
    outcomeSoFar,
    flush: () => calls.flush(),
    usage: () => usage,
  };
};

/** In a whole message each entry is a call of its own, whatever its id and index say. */
const withNumberedCalls = (body: JsonObject): JsonObject => ({
  ...body,
  choices: asArray(body.choices).map(asObject).map((choice) => {
    const message = asObject(choice.message);
    const calls = asArray(message.tool_calls).map((call, index) => ({ ...asObject(call), index }));
    return { ...choice, delta: { ...message, tool_calls: calls } };
  }),
});

/** In a streamed `reasoning_details` block, these arrive in pieces. */
const STREAMED_DETAIL_FIELDS = ["text", "summary", "signature"];

/** The text and reasoning of a Chat stream. A change from one to the other starts a new item. */
class ChatContent {
  readonly #writer: ItemWriter;
  readonly #issuer: string;
  #message: Draft | undefined;
  #reasoning: { draft: Draft; details: Array<Record<string, unknown>>; field?: string } | undefined;

  constructor(writer: ItemWriter, issuer: string) {
    this.#writer = writer;
    this.#issuer = issuer;
  }

  read(delta: JsonObject, logprobs: ReadonlyArray<unknown> | undefined): void {
    // vLLM has sent the same text under both names.
    const field = asString(delta.reasoning) === "" ? "reasoning_content" : "reasoning";
    this.#appendReasoning(field, asString(delta[field]));
    for (const detail of asArray(delta.reasoning_details)) this.#addDetail(asObject(detail));

    for (const part of asArray(delta.content).map(asObject)) {
      const thinking = asArray(part.thinking).map((piece) => asString(asObject(piece).text));
      this.#appendReasoning("content", asString(part.thinking) || thinking.join(""));
      this.#appendText("text", asString(part.text));
    }
    this.#appendText("text", asString(delta.content), logprobs);
    this.#appendText("refusal", asString(delta.refusal));
  }

  close(): void {
    this.#closeReasoning();
    this.#closeMessage();
  }

  #appendText(kind: "text" | "refusal", text: string, logprobs?: ReadonlyArray<unknown>): void {
    if (text !== "") {
      this.#closeReasoning();
      this.#message ??= this.#writer.open({ _tag: "Message", role: "assistant", parts: [] });
    }
    if (this.#message) this.#writer.append(this.#message, kind, text, 0, logprobs);
  }

  #appendReasoning(field: string, text: string): void {
    if (text === "") return;
    this.#closeMessage();
    const reasoning = this.#openReasoning();
    if (reasoning.field === undefined) {
      reasoning.field = field;
      this.#setOrigin();
    }
    this.#writer.append(reasoning.draft, "reasoning", text);
  }

  /** Joins the pieces of a block, so that its signature goes back with the text that it signs. */
  #addDetail(piece: JsonObject): void {
    const { details } = this.#openReasoning();
    const last = details.at(-1);
    const continues = last !== undefined && last.type === piece.type &&
      last.index === piece.index && piece.data === undefined;
    if (continues) {
      for (const [key, value] of Object.entries(piece)) {
        const streamed = STREAMED_DETAIL_FIELDS.includes(key) && typeof value === "string";
        last[key] = streamed ? asString(last[key]) + value : last[key] ?? value;
      }
    } else details.push({ ...piece });
    this.#setOrigin();
  }

  #openReasoning() {
    return this.#reasoning ??= {
      draft: this.#writer.open({ _tag: "Reasoning", text: "", summary: [] }),
      details: [],
    };
  }

  #setOrigin(): void {
    const { draft, details, field } = this.#openReasoning();
    const opaque = details.length > 0 ? { reasoning_details: details } : undefined;
    const origin = { issuer: this.#issuer, field, opaque };
    draft.head = { _tag: "Reasoning", text: "", summary: [], origin };
  }

  #closeReasoning(): void {
    if (this.#reasoning) this.#writer.close(this.#reasoning.draft, true);
    this.#reasoning = undefined;
  }

  #closeMessage(): void {
    if (this.#message) this.#writer.close(this.#message, true);
    this.#message = undefined;
  }
}
