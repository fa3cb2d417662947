import type { Message, Reasoning } from "../../conversation/context.ts";
import type { Close, Delta, ModelEvent } from "../../protocols/events.ts";
import { type OnWorkaround, repair } from "../../workarounds.ts";
import { BLOCKS, type MarkedBlock, REASONING_TAGS } from "./families.ts";
import { HeldText } from "./held_text.ts";
import { type Emit, ItemOutput, shiftAnnotations } from "./item_output.ts";
import { Markers } from "./markers.ts";
import { Reader } from "./syntax/reader.ts";

interface ReasoningOptions {
  readonly upstream: string;
  readonly startsInReasoning: boolean;
  /** Whether the client asked for JSON, which the server may enforce from the first token. */
  readonly wantsJson: boolean;
  /** Whether the prompt may have asked for a tag, which is then a part of the answer. */
  readonly asksFor: (tag: string) => boolean;
  readonly hasCalls: () => boolean;
  readonly onRepair: OnWorkaround;
}

/** Moves reasoning that was written between tags out of a round's messages, into items of its own. */
export class ReasoningTags {
  /** Whether the round has had any reasoning, in tags or in the server's own field. */
  hasReasoned = false;
  /** Reasoning that the template opened, and that the model finished its turn without closing. */
  unclosed = "";

  readonly options: ReasoningOptions;
  readonly emit: Emit;
  readonly #messages = new Map<number, MessageSplitter>();
  /** Each item that is added moves the later ones up by one. */
  readonly #indexes = new Map<number, number>();
  readonly #taken = new Set<number>();
  #latest: MessageSplitter | undefined;
  #added = 0;
  #nextIndex = 0;

  constructor(options: ReasoningOptions, emit: Emit) {
    this.options = options;
    this.emit = emit;
  }

  push(event: ModelEvent): void {
    if (event._tag === "End") {
      if (event.outcome._tag === "Completed") this.#answerIfUnclosed();
      this.emit(event);
      return;
    }
    if (event._tag === "Open") {
      const wanted = event.index + this.#added;
      const index = this.#take(this.#taken.has(wanted) ? this.#nextIndex : wanted);
      this.#indexes.set(event.index, index);
      this.hasReasoned ||= event.item._tag === "Reasoning";
      this.#latest?.keepPlace();
      this.#latest = undefined;
      if (event.item._tag === "Message") {
        this.#latest = new MessageSplitter(this, event.item, index);
        this.#messages.set(event.index, this.#latest);
        return;
      }
    }
    const message = this.#messages.get(event.index);
    if (message && event._tag === "Delta") message.push(event);
    else if (message && event._tag === "Close") message.close(event);
    else {
      const index = this.#indexes.get(event.index) ?? event.index;
      this.emit(index === event.index ? event : { ...event, index });
    }
  }

  addIndex(): number {
    this.#added++;
    return this.#take(this.#nextIndex);
  }

  #take(index: number): number {
    this.#taken.add(index);
    this.#nextIndex = Math.max(this.#nextIndex, index + 1);
    return index;
  }

  /** A request can turn thinking off, and then what the setting took for reasoning is the answer. */
  #answerIfUnclosed(): void {
    if (this.unclosed === "" || this.options.hasCalls()) return;
    const item: Message = { _tag: "Message", role: "assistant", parts: [] };
    const output = new ItemOutput(item, () => this.addIndex(), this.emit);
    output.write({ _tag: "Delta", index: 0, channel: "text", part: 0, text: this.unclosed });
    output.close({ item, complete: true });
  }
}

/** The reasoning of a template that opens the tag itself. */
const OPENED: MarkedBlock = {
  family: "a template that opens the tag",
  holds: "reasoning",
  open: [],
  close: REASONING_TAGS.flatMap(({ close }) => close),
};

const BY_OPENING = new Map(BLOCKS.flatMap((block) => block.open.map((open) => [open, block])));
const CLOSINGS = BLOCKS.flatMap(({ close }) => close);
const ENDS = new Map(
  [OPENED, ...BLOCKS].map((block) => [block, new Markers([...block.close, ...block.until ?? []])]),
);

/** What may follow a marker that is an ordinary word: more text, with no space before it. */
const RUNS_ON = /[^\s\p{P}]/u;

/** Splits one message. A block counts only before the answer begins, so a quoted tag stays text. */
class MessageSplitter {
  readonly #round: ReasoningTags;
  readonly #held = new HeldText();
  readonly #answer: ItemOutput;
  readonly #head: Reasoning;
  #reasoning: ItemOutput | undefined;
  #state: MarkedBlock | "between" | "answer" = "between";
  /** A tag that a prompt could have asked for, once it has been found to mark reasoning. */
  #plainTag = "";
  #atBlockStart = false;
  #hasChanged = false;
  #length = 0;
  #ownIndex: number | undefined;

  constructor(round: ReasoningTags, head: Message, index: number) {
    this.#round = round;
    this.#ownIndex = index;
    this.#answer = new ItemOutput(head, this.#takeIndex, round.emit);
    const origin = { issuer: round.options.upstream };
    this.#head = { _tag: "Reasoning", text: "", summary: [], origin };
  }

  push(delta: Delta): void {
    if (delta.channel !== "text") {
      this.#answer.write(delta);
      return;
    }
    this.#length += delta.text.length;
    if (this.#state === "answer") this.#answer.write(delta);
    else if (this.#held.add(delta)) this.#read(false);
  }

  /** Opens a message that is still blank, so that later items need not wait for it. */
  keepPlace(): void {
    const { text } = this.#held;
    if (this.#state === "between") this.#closeReasoning(true);
    if (this.#hasChanged || /\S/.test(text)) return;
    this.#answer.open();
    this.#held.take(text.length, this.#answer.write);
  }

  close(close: Close): void {
    this.#read(true);
    if (this.#state === OPENED && close.complete) {
      this.#round.unclosed = this.#reasoning?.textOf("reasoning") ?? "";
    }
    this.#closeReasoning(close.complete || this.#state === "between");
    if (!this.#hasChanged) {
      this.#answer.closeUnchanged(close);
      return;
    }
    const removed = this.#length - this.#answer.textOf("text").length;
    this.#answer.close({ ...close, annotations: shiftAnnotations(close.annotations, removed) });
  }

  #read(isWhole: boolean): void {
    for (let goesOn = true; goesOn;) {
      const state = this.#state;
      if (state === "answer") {
        this.#held.take(this.#held.text.length, this.#answer.write);
        return;
      }
      goesOn = state === "between" ? this.#readOpening(isWhole) : this.#readBlock(state, isWhole);
    }
  }

  #readOpening(isWhole: boolean): boolean {
    const { startsInReasoning, wantsJson } = this.#round.options;
    const reader = new Reader(this.#held.text, 0, isWhole);
    const space = reader.skipSpace().length;
    const first = reader.peek();
    const tag = reader.takeOneOf(BY_OPENING.keys()) ?? "";
    const opened = BY_OPENING.get(tag);
    const block = opened && this.#isMarkup(opened, tag, reader) ? opened : undefined;
    const isClosing = opened === undefined &&
      reader.takeOneOf(this.#hasChanged ? CLOSINGS : OPENED.close) !== undefined;
    if (reader.needsMore) return false;

    const isFirst = !this.#round.hasReasoned;
    if (block) this.#enter(block, reader.at);
    else if (isClosing) {
      if (isFirst && !startsInReasoning) this.#round.options.onRepair(UNOPENED_TAG);
      this.#round.hasReasoned = true;
      this.#drop(reader.at);
    } else if (startsInReasoning && isFirst && first !== "" && !(wantsJson && first === "{")) {
      this.#enter(OPENED, space);
    } else {
      if (this.#hasChanged) this.#drop(space);
      this.#closeReasoning(true);
      this.#state = "answer";
    }
    return true;
  }

  #isMarkup({ proof, mayBeAskedFor }: MarkedBlock, tag: string, reader: Reader): boolean {
    if (proof) return RUNS_ON.test(reader.peek()) && reader.seesAhead(proof);
    if (!mayBeAskedFor || tag === this.#plainTag) return true;
    if (this.#round.hasReasoned || this.#round.options.asksFor(tag)) return false;
    this.#plainTag = tag;
    return true;
  }

  #enter(block: MarkedBlock, markerLength: number): void {
    if (block.holds === "answer") this.#closeReasoning(true);
    this.#drop(markerLength);
    this.#state = block;
    this.#atBlockStart = true;
    this.#round.hasReasoned = true;
    this.#round.options.onRepair(reasoningTags(block.family));
  }

  #readBlock(block: MarkedBlock, isWhole: boolean): boolean {
    const held = this.#held;
    if (this.#atBlockStart) {
      // Some models repeat the tag that their template has opened.
      const reader = new Reader(held.text, 0, isWhole);
      if (block.proof === undefined) reader.takeAll(block.open);
      // Bedrock puts tags around each piece of its reasoning, which may begin with a space.
      if (this.#reasoning === undefined) reader.skipSpace();
      if (reader.needsMore) return false;
      this.#drop(reader.at);
      this.#atBlockStart = false;
    }
    const write = block.holds === "answer" ? this.#answer.write : this.#writeReasoning;
    const found = ENDS.get(block)?.find(held.text, 0, isWhole);
    held.take(found?.at ?? held.text.length, write);
    if (found?.marker === undefined) return false;

    // A model that thinks about its own tags puts them in quotation marks or backticks.
    const { marker } = found;
    const reader = new Reader(held.text, marker.length, isWhole);
    const isQuoted = /["'`]/.test(held.before) && reader.peek() === held.before;
    if (reader.needsMore) return false;
    if (isQuoted) held.take(marker.length, write);
    else {
      if (block.close.includes(marker)) this.#drop(marker.length);
      this.#state = "between";
    }
    return true;
  }

  readonly #writeReasoning = ({ logprobs, ...delta }: Delta): void => {
    if (delta.text === "") return;
    this.#reasoning ??= new ItemOutput(this.#head, this.#takeIndex, this.#round.emit);
    this.#reasoning.write({ ...delta, channel: "reasoning", part: 0 });
  };

  #closeReasoning(complete: boolean): void {
    this.#reasoning?.close({ item: this.#head, complete });
    this.#reasoning = undefined;
  }

  #drop(length: number): void {
    this.#held.take(length);
    this.#hasChanged = true;
  }

  /** The first item to come out of the message takes its place. */
  readonly #takeIndex = (): number => {
    const index = this.#ownIndex ?? this.#round.addIndex();
    this.#ownIndex = undefined;
    return index;
  };
}

const reasoningTags = (family: string) =>
  repair(
    "reasoning_tags",
    `It wrote its reasoning as text, in the format of ${family}. ` +
      "The server's reasoning parser is off, or missed it.",
  );

export const UNOPENED_TAG = repair(
  "unopened_reasoning_tag",
  "It closed a reasoning tag that it had not opened, so its reasoning reaches clients as the " +
    "answer. Set startsInReasoning to true for it, or turn on the server's reasoning parser.",
);
