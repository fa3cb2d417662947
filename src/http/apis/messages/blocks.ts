// Writes a message's content blocks one after another, although a response's items may overlap.
import { type CarriedItem, pack } from "./carried.ts";
import type { Block, MessageEvent } from "./message.ts";

/** A block that gets deltas. */
export interface StreamedBlock {
  readonly start: Block;
  readonly deltas: Array<Block>;
  isDone: boolean;
}

export const streamed = (start: Block): StreamedBlock => ({ start, deltas: [], isDone: false });

/** Blocks that are whole and belong together, or reasoning that no block shows. */
type Whole = { readonly blocks: ReadonlyArray<Block> } | { readonly hidden: CarriedItem };

export const THINKING: Block = { type: "thinking", thinking: "", signature: "" };

export const thinkingDelta = (thinking: string): Block => ({ type: "thinking_delta", thinking });

export const signatureDelta = (items: ReadonlyArray<CarriedItem>): Block => ({
  type: "signature_delta",
  signature: pack({ items }),
});

const EMPTY_DELTAS: Readonly<Record<string, Block>> = {
  text: { type: "text_delta", text: "" },
  tool_use: { type: "input_json_delta", partial_json: "" },
};

export class BlockQueue {
  readonly #send: (event: MessageEvent) => void;
  readonly #expectsThinking: boolean;
  readonly #waiting: Array<StreamedBlock | Whole> = [];
  /** It is closed only when more follows, so that no client takes it for whole after an error. */
  #open: StreamedBlock | undefined;
  /** The thinking block that was opened only to break a silence. */
  #filler: StreamedBlock | undefined;
  #count = 0;
  /** Hidden items that came first. They wait, since many clients read only `content[0]`. */
  readonly #leading: Array<CarriedItem> = [];

  constructor(send: (event: MessageEvent) => void, expectsThinking: boolean) {
    this.#send = send;
    this.#expectsThinking = expectsThinking;
  }

  add(next: StreamedBlock | Whole): void {
    this.#waiting.push(next);
  }

  /** Sends all that need not wait for an earlier block. */
  flush(): void {
    for (let next; this.#sendDeltas() && (next = this.#waiting.shift());) {
      if ("hidden" in next && this.#count === 0 && !this.#expectsThinking) {
        this.#leading.push(next.hidden);
        continue;
      }
      this.#close();
      if (this.#count > 0) this.#sendLeading();
      if ("hidden" in next) this.#sendWhole(redacted(pack({ items: [next.hidden] })));
      else if ("blocks" in next) next.blocks.forEach((block) => this.#sendWhole(block));
      else this.#start(next);
    }
  }

  /** Closes the last block. Without `keepsHidden`, items that are still waiting are dropped. */
  end(keepsHidden: boolean): void {
    this.flush();
    this.#close();
    if (keepsHidden) this.#sendLeading();
  }

  /** Sends a delta that adds nothing, in a thinking block of its own if no other is being written. */
  sendEmptyDelta(): void {
    if (this.#open === undefined || (this.#open.isDone && this.#open !== this.#filler)) {
      this.#close();
      this.#start(this.#filler = { start: THINKING, deltas: [], isDone: true });
    }
    this.#sendDelta(EMPTY_DELTAS[this.#open?.start.type ?? ""] ?? thinkingDelta(""));
  }

  /** Gives whether the next block may begin. */
  #sendDeltas(): boolean {
    for (const delta of this.#open?.deltas.splice(0) ?? []) this.#sendDelta(delta);
    return this.#open?.isDone ?? true;
  }

  #sendDelta(delta: Block): void {
    this.#send({ type: "content_block_delta", index: this.#count - 1, delta });
  }

  #start(block: StreamedBlock): void {
    this.#open = block;
    this.#send({ type: "content_block_start", index: this.#count++, content_block: block.start });
  }

  #close(): void {
    if (this.#open === undefined) return;
    if (this.#open === this.#filler) this.#sendDelta(signatureDelta([]));
    this.#send({ type: "content_block_stop", index: this.#count - 1 });
    this.#open = undefined;
  }

  /** Claude Code abandons a stream in which a server's call has deltas. */
  #sendWhole(start: Block): void {
    this.#start({ start, deltas: [], isDone: true });
    this.#close();
  }

  #sendLeading(): void {
    const items = this.#leading.splice(0);
    if (items.length > 0) this.#sendWhole(redacted(pack({ items, leading: true })));
  }
}

const redacted = (data: string): Block => ({ type: "redacted_thinking", data });
