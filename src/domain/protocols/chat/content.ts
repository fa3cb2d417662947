import {
  asArray,
  asObject,
  asObjects,
  asString,
  type JsonObject,
  stringifyJson,
} from "../../json.ts";
import { type Draft, type ItemWriter, streamedText } from "../decode.ts";
import type { DecoderOptions } from "../protocol.ts";

/** In a streamed `reasoning_details` block, these arrive in pieces. */
const STREAMED_DETAIL_FIELDS = ["text", "summary", "signature"];

/** A model that writes more white space than this may never write anything else. */
const MAX_HELD_BLANKS = 256;

/** The text and reasoning of a Chat stream. A change from one to the other starts a new item. */
export class ChatContent {
  readonly #writer: ItemWriter;
  readonly #issuer: string;
  readonly #holdsBlanks: boolean;
  /** White space that waits for the text that it leads to, and opens no message before that. */
  readonly #blanks: Array<{ text: string; logprobs?: ReadonlyArray<unknown> }> = [];
  #sawCall = false;
  #message: Draft | undefined;
  #reasoning: { draft: Draft; details: Array<Record<string, unknown>>; field?: string } | undefined;

  constructor(writer: ItemWriter, { issuer, repairs }: DecoderOptions) {
    this.#writer = writer;
    this.#issuer = issuer;
    this.#holdsBlanks = repairs;
  }

  read(delta: JsonObject, logprobs: ReadonlyArray<unknown> | undefined): void {
    // vLLM has sent the same text under both names.
    const field = asString(delta.reasoning) === "" ? "reasoning_content" : "reasoning";
    this.#appendReasoning(field, asString(delta[field]));
    for (const detail of asArray(delta.reasoning_details)) this.#addDetail(asObject(detail));

    for (const part of asObjects(delta.content)) {
      const thinking = asArray(part.thinking).map((piece) => asString(asObject(piece).text));
      this.#appendReasoning("content", asString(part.thinking) || thinking.join(""));
      this.#appendText("text", asString(part.text));
    }
    this.#appendText("text", asString(delta.content), logprobs);
    this.#appendText("refusal", asString(delta.refusal));
  }

  /** Whether `message` holds exactly the text that has been streamed. */
  isRepeatedIn(message: JsonObject): boolean {
    const { drafts } = this.#writer;
    return drafts.length > 0 &&
      asString(message.content) === drafts.map((draft) => streamedText(draft, "text")).join("");
  }

  /** Closes what is open, because a piece of a call has come. */
  closeForCall(): void {
    this.flush();
    this.#sawCall = true;
    this.#closeReasoning();
    this.#closeMessage();
  }

  /** Writes the white space that is held, unless it only stands between calls. */
  flush(): void {
    if (this.#blanks.length > 0 && !this.#sawCall) this.#openMessage();
  }

  #appendText(kind: "text" | "refusal", text: string, logprobs?: ReadonlyArray<unknown>): void {
    const mayHold = this.#holdsBlanks && !this.#message && this.#blanks.length < MAX_HELD_BLANKS;
    if (mayHold && kind === "text" && text !== "" && !text.trim()) {
      this.#blanks.push({ text, logprobs });
      return;
    }
    if (text !== "") this.#openMessage();
    if (this.#message) this.#writer.append(this.#message, kind, text, 0, logprobs);
  }

  #openMessage(): void {
    this.#closeReasoning();
    if (this.#message) return;
    this.#message = this.#writer.open({ _tag: "Message", role: "assistant", parts: [] });
    for (const { text, logprobs } of this.#blanks.splice(0)) {
      this.#writer.append(this.#message, "text", text, 0, logprobs);
    }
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
    this.#writer.limiter?.addData(stringifyJson(piece).length);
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
