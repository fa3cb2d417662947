// Decides when to stop reading the answer of a model that does not stop by itself.
import { Duration } from "effect";
import { repair, type Workaround } from "../workarounds.ts";
import type { DeltaKind } from "./events.ts";

/** More than the tokens that any model may write in one call. */
const MAX_DELTAS = 500_000;
const MAX_ITEMS = 10_000;

/** What goes with the text, such as logprobs and images, may be this many times `outputSize`. */
const DATA_SHARE = 4;
/** The bytes that are counted for an item itself, with its ids. */
const ITEM_SIZE = 256;

/** Output is held by the decoder and by `emit`, and is copied to be stored and sent. */
const COPIES = 4;
/** A stage may hold deltas back. They are counted at this size once there are very many. */
const HELD_DELTA = { size: 128, after: 65_536 };
/** Memory is reserved in steps. The first is free, so an ordinary answer never lacks room. */
const MEMORY_STEP = 2 ** 20;

/** Beyond one large event, the bytes in a row that may hold no output. */
const MAX_BYTES_WITHOUT_OUTPUT = 64 * 2 ** 20;
/** A server that sends keepalives is known to be up, so it gets longer than a silent one. */
const KEEPALIVE_PATIENCE = 6;

const IGNORED_LIMIT = repair(
  "output_limit_ignored",
  "It wrote far more than max_output_tokens allows, so Sluice stopped it.",
);
const ENDLESS = repair(
  "endless_output",
  `It wrote more than limits.outputSize, ${MAX_DELTAS} deltas or ${MAX_ITEMS} items, so Sluice ` +
    "stopped it.",
);
const NO_ROOM = repair(
  "output_over_memory",
  "Its answer outgrew the room that was left in limits.inFlight, so Sluice stopped it.",
);
export const NO_OUTPUT = repair(
  "endless_keepalives",
  "Its server went on sending events or comments with no output in them, so Sluice hung up.",
);

/** The part of the config's `limits` that applies. */
interface Limits {
  readonly outputSize: number;
  readonly messageSize: number;
  readonly upstreamSilence: Duration.Duration;
}

/** What all the model calls of one response have written. */
export interface ResponseOutput {
  textSize: number;
  dataSize: number;
  /** Holds this many bytes until the response ends, if there is room. */
  readonly tryReserve: (size: number) => boolean;
  /** In milliseconds. */
  readonly now: () => number;
}

/** Measures one model call's output as it is decoded. */
export class OutputLimiter {
  /** Why the answer must end, once it must. */
  exceeded: Workaround | undefined;

  readonly #limits: Limits;
  readonly #response: ResponseOutput;
  readonly #tokens: TokenFloor | undefined;
  readonly #maxTokens: number;
  #deltas = 0;
  #items = 0;
  #reserved = MEMORY_STEP;
  #hasGrown = false;
  #bytesWithoutOutput = 0;
  #lastOutputAt: number;

  constructor(limits: Limits, tokenLimit: number, response: ResponseOutput) {
    this.#limits = limits;
    this.#response = response;
    this.#tokens = tokenLimit === Infinity ? undefined : new TokenFloor();
    // A margin for a server's lowest limit, and for the rare token that holds two words.
    this.#maxTokens = tokenLimit * 1.25 + 32;
    this.#lastOutputAt = response.now();
  }

  addText(kind: DeltaKind, text: string): void {
    this.#grow(Buffer.byteLength(text), 0);
    if (++this.#deltas > MAX_DELTAS) this.exceeded ??= ENDLESS;
    // Another model writes a summary, and its tokens do not count.
    if (this.#tokens && kind !== "summary" && this.#tokens.add(text) > this.#maxTokens) {
      this.exceeded ??= IGNORED_LIMIT;
    }
  }

  /** Counts an item that begins with `size` bytes of data, or one more part of an item. */
  addItem(size = 0): void {
    this.#grow(0, ITEM_SIZE + size);
    if (++this.#items > MAX_ITEMS) this.exceeded ??= ENDLESS;
  }

  /** Counts the data that an item ends with. An item's end is never a reason to stop. */
  endItem(size: number): void {
    this.#response.dataSize += size;
    this.#hasGrown = true;
  }

  /** Counts a piece of something that is kept beside the text, or held back. */
  addData(size: number): void {
    this.#grow(0, size + HELD_DELTA.size);
  }

  /** Call it after each piece of the body. It says whether there has long been no output. */
  isStalledAfter(bytes: number): boolean {
    const now = this.#response.now();
    if (this.#hasGrown) {
      this.#hasGrown = false;
      this.#bytesWithoutOutput = 0;
      this.#lastOutputAt = now;
      return false;
    }
    const { messageSize, upstreamSilence } = this.#limits;
    return (this.#bytesWithoutOutput += bytes) > messageSize + MAX_BYTES_WITHOUT_OUTPUT ||
      now - this.#lastOutputAt > KEEPALIVE_PATIENCE * Duration.toMillis(upstreamSilence);
  }

  /** The piece that crosses a limit may be the answer's last, so only the next one ends it. */
  #grow(text: number, data: number): void {
    const { textSize, dataSize } = this.#response;
    const { outputSize } = this.#limits;
    if (textSize > outputSize || dataSize > outputSize * DATA_SHARE) this.exceeded ??= ENDLESS;
    const memory = (textSize + dataSize) * COPIES +
      Math.max(this.#deltas - HELD_DELTA.after, 0) * HELD_DELTA.size;
    if (memory > this.#reserved) {
      this.#reserved = memory + MEMORY_STEP;
      if (!this.#response.tryReserve(memory)) this.exceeded ??= NO_ROOM;
    }
    this.#response.textSize += text;
    this.#response.dataSize += data;
    this.#hasGrown = true;
  }
}

const SPACE = 0x20;

/** Only a run of spaces or dashes makes a token this long. */
const LONGEST_TOKEN = 128;
/** A proxy may split tokens into letters, so a shorter delta counts as a part of a token. */
const WHOLE_TOKEN = 8;

/**
 * A number of tokens that the text so far surely has, whatever the tokenizer and however the server
 * divides it. An estimate could be too high, and would then cut off a server that keeps the limit.
 */
class TokenFloor {
  #words = 0;
  #deltas = 0;
  #length = 0;
  #inWord = false;

  add(text: string): number {
    for (let at = 0; at < text.length; at++) {
      const inWord = text.charCodeAt(at) > SPACE;
      if (inWord && !this.#inWord) this.#words++;
      this.#inWord = inWord;
    }
    this.#length += text.length;
    this.#deltas += Math.min(text.length / WHOLE_TOKEN, 1);
    return Math.max(this.#words, this.#deltas, this.#length / LONGEST_TOKEN);
  }
}
