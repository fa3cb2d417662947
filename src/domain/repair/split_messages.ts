// Puts together a message that reasoning or a call has split.
import { type Reasoning, textOf, textPart } from "../conversation/context.ts";
import { asArray } from "../json.ts";
import type { Close, ItemEvent, ModelEvent, Open } from "../protocols/events.ts";
import { type OnWorkaround, repair } from "../workarounds.ts";

const JOINED = repair(
  "split_message",
  "The server put reasoning or a call in the middle of the model's text, which was joined again.",
);

/** A full stop or its like, a line's end, or a colon that follows a word and so no JSON key. */
const SENTENCE_END = /(?:[.!?。！？：\n]|\p{L}:)$/u;

/** One message, which the decoder gives as one or more pieces. */
interface JoinedMessage {
  /** The index of its first piece. */
  readonly index: number;
  /** The text of each piece that has closed. */
  readonly texts: Array<string>;
  /** The `Close` of its latest piece, while that is the last that has opened. */
  close?: Close;
  /** Whether another item has opened since that piece. */
  isInterrupted: boolean;
}

/**
 * Keeps a message open when reasoning interrupts it, or when a call does so in mid-sentence. Such
 * reasoning is written after the message, since Codex drops an item's deltas once another begins.
 */
export class MessageJoiner {
  readonly #onRepair: OnWorkaround;
  readonly #hasItems: boolean;
  #out: Array<ModelEvent> = [];
  /** The message that may still go on. */
  #message: JoinedMessage | undefined;
  /** The message that each open piece belongs to. */
  readonly #pieces = new Map<number, JoinedMessage>();
  /** The events of each reasoning item that waits for the message to end. */
  readonly #held = new Map<number, Array<ItemEvent>>();
  #holdsSignature = false;
  #lastIndex = -1;
  /** The indexes that joining has freed, in rising order. Later items move up into them. */
  readonly #freed: Array<number> = [];

  /** Where a protocol `hasItems`, a message that ends its sentence is taken to be whole. */
  constructor(onRepair: OnWorkaround, hasItems: boolean) {
    this.#onRepair = onRepair;
    this.#hasItems = hasItems;
  }

  read(events: ReadonlyArray<ModelEvent>): Array<ModelEvent> {
    this.#out = [];
    for (const event of events) {
      if (event._tag === "End") {
        this.#endMessage(event.outcome._tag === "Completed");
        this.#out.push(event);
      } else if (event._tag === "Open") this.#open(event);
      else this.#continue(event);
    }
    return this.#out;
  }

  #open(event: Open): void {
    const { index, item } = event;
    const message = index > this.#lastIndex ? this.#message : undefined;
    this.#lastIndex = Math.max(this.#lastIndex, index);
    const isPlainMessage = item._tag === "Message" && item.phase === undefined;

    if (message && isPlainMessage && this.#canJoin(message)) {
      this.#onRepair(JOINED);
      this.#pieces.set(index, Object.assign(message, { close: undefined, isInterrupted: false }));
      this.#freed.push(index);
      return;
    }
    if (message && item._tag === "Reasoning" && (!this.#hasItems || endsMidSentence(message))) {
      message.isInterrupted = true;
      this.#held.set(index, [event]);
      return;
    }
    if (message && item._tag === "Call" && this.#held.size === 0 && endsMidSentence(message)) {
      message.isInterrupted = true;
    } else this.#endMessage(true);
    if (isPlainMessage) {
      this.#pieces.set(index, this.#message = { index, texts: [], isInterrupted: false });
    }
    this.#write(event, index);
  }

  /** Signed reasoning must go back to its server in the place where it stood. */
  #canJoin({ close, isInterrupted }: JoinedMessage): boolean {
    return close !== undefined && (!this.#hasItems || (isInterrupted && !this.#holdsSignature));
  }

  #continue(event: Exclude<ItemEvent, Open>): void {
    const message = this.#pieces.get(event.index);
    const held = this.#held.get(event.index);
    if (held) {
      held.push(event);
      this.#holdsSignature ||= event._tag === "Close" && isSigned(event);
    } else if (message && event._tag === "Close" && event.item._tag === "Message") {
      this.#pieces.delete(event.index);
      message.texts.push(textOf(event.item.parts, ""));
      message.close = event;
      if (message !== this.#message) this.#closeMessage(message, true);
    } else this.#write(event, message?.index ?? event.index);
  }

  #endMessage(finished: boolean): void {
    const message = this.#message;
    if (message === undefined) return;
    this.#message = undefined;
    this.#closeMessage(message, finished || !message.isInterrupted);
    this.#writeHeld();
  }

  #closeMessage({ index, texts, close }: JoinedMessage, finished: boolean): void {
    if (close?.item._tag !== "Message") return;
    const parts = texts.length > 1 ? [textPart(texts.join(""))] : close.item.parts;
    const complete = close.complete && finished;
    this.#write({ ...close, item: { ...close.item, parts }, complete }, index);
  }

  /** Writes the reasoning that has waited, as one item where its pieces allow that. */
  #writeHeld(): void {
    const [first] = this.#held.keys();
    const events = [...this.#held.values()].flat();
    const closes = events.filter((event) => event._tag === "Close");
    const last = closes.at(-1);
    const canJoin = closes.length > 1 && closes.length === this.#held.size && !this.#holdsSignature;
    if (canJoin && first !== undefined && last !== undefined) {
      for (const event of events) {
        if (event._tag === "Delta" || (event._tag === "Open" && event.index === first)) {
          this.#write(event, first);
        } else if (event._tag === "Open") this.#freed.push(event.index);
      }
      this.#freed.sort((a, b) => a - b);
      const pieces = closes.flatMap(({ item }) => item._tag === "Reasoning" ? item : []);
      this.#write({ ...last, item: joinReasoning(pieces) }, first);
    } else for (const event of events) this.#write(event, event.index);
    this.#held.clear();
    this.#holdsSignature = false;
  }

  /** Writes an event for the item that the decoder gave the index `source`. */
  #write(event: ItemEvent, source: number): void {
    const index = source - countBelow(this.#freed, source);
    this.#out.push(index === event.index ? event : { ...event, index });
  }
}

/** How many of the rising `numbers` are less than `limit`. */
const countBelow = (numbers: ReadonlyArray<number>, limit: number): number => {
  let [low, high] = [0, numbers.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((numbers[middle] ?? limit) < limit) low = middle + 1;
    else high = middle;
  }
  return low;
};

const endsMidSentence = ({ close, texts }: JoinedMessage): boolean => {
  const text = texts.at(-1) ?? "";
  return close !== undefined && text !== "" && !SENTENCE_END.test(text.slice(-3));
};

const isSigned = ({ item }: Close): boolean => {
  const opaque = item._tag === "Reasoning" ? item.origin?.opaque : undefined;
  return Boolean(opaque?.encrypted_content ?? opaque?.signature);
};

const joinReasoning = (pieces: ReadonlyArray<Reasoning>): Reasoning => {
  const summary = pieces.flatMap((piece) => piece.summary).join("");
  const details = pieces.flatMap(({ origin }) => asArray(origin?.opaque?.reasoning_details));
  const { origin } = pieces.find((piece) => piece.text !== "") ?? pieces[0] ?? {};
  return {
    _tag: "Reasoning",
    text: pieces.map(({ text }) => text).join(""),
    summary: summary === "" ? [] : [summary],
    origin: origin && details.length > 0
      ? { ...origin, opaque: { reasoning_details: details } }
      : origin,
  };
};
