import { asArray, asObject, asString, type JsonObject } from "../../json.ts";
import type { Draft, ItemWriter } from "../decode.ts";

/** In a streamed `reasoning_details` block, these arrive in pieces. */
const STREAMED_DETAILS = ["text", "summary", "signature"];

/** The text and reasoning of a Chat stream. A change from one to the other starts a new item. */
export class ChatProse {
  readonly #writer: ItemWriter;
  readonly #issuer: string;
  #message: Draft | undefined;
  #thought: { draft: Draft; details: Array<Record<string, unknown>>; field?: string } | undefined;

  constructor(writer: ItemWriter, issuer: string) {
    this.#writer = writer;
    this.#issuer = issuer;
  }

  read(delta: JsonObject, logprobs: ReadonlyArray<unknown> | undefined): void {
    // vLLM has sent the same text under both names.
    const field = asString(delta.reasoning) === "" ? "reasoning_content" : "reasoning";
    this.#think(field, asString(delta[field]));
    for (const detail of asArray(delta.reasoning_details)) this.#keepDetail(asObject(detail));

    for (const part of asArray(delta.content).map(asObject)) {
      const thinking = asArray(part.thinking).map((piece) => asString(asObject(piece).text));
      this.#think("content", asString(part.thinking) || thinking.join(""));
      this.#say("text", asString(part.text));
    }
    this.#say("text", asString(delta.content), logprobs);
    this.#say("refusal", asString(delta.refusal));
  }

  close(): void {
    this.#closeThought();
    this.#closeMessage();
  }

  #say(channel: "text" | "refusal", text: string, logprobs?: ReadonlyArray<unknown>): void {
    if (text !== "") {
      this.#closeThought();
      this.#message ??= this.#writer.open({ _tag: "Message", role: "assistant", parts: [] });
    }
    if (this.#message) this.#writer.append(this.#message, channel, text, 0, logprobs);
  }

  #think(field: string, text: string): void {
    if (text === "") return;
    this.#closeMessage();
    const thought = this.#openThought();
    if (thought.field === undefined) {
      thought.field = field;
      this.#noteOrigin();
    }
    this.#writer.append(thought.draft, "reasoning", text);
  }

  /** Joins the pieces of a block, so that its signature goes back with the text that it signs. */
  #keepDetail(piece: JsonObject): void {
    const { details } = this.#openThought();
    const last = details.at(-1);
    const continues = last !== undefined && last.type === piece.type &&
      last.index === piece.index && piece.data === undefined;
    if (continues) {
      for (const [key, value] of Object.entries(piece)) {
        const streamed = STREAMED_DETAILS.includes(key) && typeof value === "string";
        last[key] = streamed ? asString(last[key]) + value : last[key] ?? value;
      }
    } else details.push({ ...piece });
    this.#noteOrigin();
  }

  #openThought() {
    return this.#thought ??= {
      draft: this.#writer.open({ _tag: "Reasoning", text: "", summary: [] }),
      details: [],
    };
  }

  #noteOrigin(): void {
    const { draft, details, field } = this.#openThought();
    const opaque = details.length > 0 ? { reasoning_details: details } : undefined;
    const origin = { issuer: this.#issuer, field, opaque };
    draft.head = { _tag: "Reasoning", text: "", summary: [], origin };
  }

  #closeThought(): void {
    if (this.#thought) this.#writer.close(this.#thought.draft, true);
    this.#thought = undefined;
  }

  #closeMessage(): void {
    if (this.#message) this.#writer.close(this.#message, true);
    this.#message = undefined;
  }
}
