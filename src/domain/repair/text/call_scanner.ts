import type { Delta } from "../../protocols/events.ts";
import { CALL_FORMATS, REASONING_TAGS, STRAY_MARKERS } from "./families.ts";
import { continuesSentence, endsInMarkers, type Markup, readMarkups } from "./find_calls.ts";
import { HeldText } from "./held_text.ts";
import { Markers } from "./markers.ts";
import { Quoting } from "./quoting.ts";
import type { ToolLookup } from "./syntax/calls.ts";
import { Reader } from "./syntax/reader.ts";

interface ScanOptions {
  readonly tools: ToolLookup;
  /** In reasoning a call may be only a draft, so it counts only if nothing follows it. */
  readonly isReasoning: boolean;
  /** Whether the text could be the JSON answer that the client asked for. */
  readonly isJsonAnswer: (text: string) => boolean;
  readonly write: (delta: Delta) => void;
  readonly onCalls: (markup: Markup) => void;
  /** Called at the closing tag of reasoning that no tag has opened. */
  readonly onUnopenedTag: () => void;
}

const OPENING_TAGS = new Set(REASONING_TAGS.flatMap(({ open }) => open));
const CLOSING_TAGS = new Set(REASONING_TAGS.flatMap(({ close }) => close));

/** Words such as "functions." are markers only here, or every "f" would be held back. */
const BEFORE_WORD = /[\n.!?:。]/;

const TAG_MARKERS = new Markers([...OPENING_TAGS, ...CLOSING_TAGS]);
const ALL_MARKERS = new Markers([
  ...OPENING_TAGS,
  ...CLOSING_TAGS,
  ...CALL_FORMATS.flatMap(({ open, starts = [] }) => [...open, ...starts]),
  ...STRAY_MARKERS,
], BEFORE_WORD.source);

/** Takes the calls out of one item's text as it streams, and passes on the rest. */
export class CallScanner {
  /** Whether any text has been taken out. */
  hasChanged = false;
  /** Whether the text ended in a call's markers, with no call between them. */
  hasStrayMarkers = false;

  readonly #options: ScanOptions;
  readonly #markers: Markers;
  readonly #held = new HeldText();
  #quoting = new Quoting();
  #atStart: boolean;
  #sawOpeningTag = false;
  #isWhole = false;
  #isFinished = false;

  constructor(options: ScanOptions) {
    this.#options = options;
    this.#atStart = options.tools.names.length > 0;
    this.#markers = this.#atStart ? ALL_MARKERS : TAG_MARKERS;
  }

  push(delta: Delta): void {
    if (this.#held.add(delta)) this.#scan();
  }

  /** The text is over. Stray markers, and calls that end reasoning, stay held until `settle`. */
  end(isFinished: boolean): void {
    this.#isWhole = true;
    this.#isFinished = isFinished;
    this.#scan();
  }

  /** Passes on the text so far if it is all white space, and tells whether it was. */
  passIfBlank(): boolean {
    const isBlank = !this.hasChanged && !/\S/.test(this.#held.text);
    if (isBlank) this.#pass(this.#held.text.length);
    return isBlank;
  }

  settle(as: "calls" | "text"): void {
    if (as === "calls") this.#drop(this.#held.text.length);
    else this.#pass(this.#held.text.length);
  }

  #scan(): void {
    while (this.#atStart ? this.#readStart() : this.#readToMarker());
  }

  // Each of the methods below reads some held text, and tells whether to go on.

  /** Only here may a call have no marker. White space waits, in case a call is all that follows. */
  #readStart(): boolean {
    const { text } = this.#held;
    const reader = new Reader(text, 0, this.#isWhole);
    const space = reader.skipSpace();
    if (reader.needsMore) return false;
    const isCode = /(?: {4}|\t)$/.test(space.slice(-4));
    if (!isCode && !this.#readCalls(reader, !this.#options.isReasoning)) return false;
    this.#atStart = false;
    return true;
  }

  #readToMarker(): boolean {
    const held = this.#held;
    let found = this.#markers.find(held.text, 0, this.#isWhole);
    if (found?.at === 0 && /\w/.test(held.text.charAt(0)) && !BEFORE_WORD.test(held.before)) {
      found = this.#markers.find(held.text, 1, this.#isWhole);
    }
    this.#pass(found?.at ?? held.text.length);
    if (found?.marker === undefined) return false;

    const { marker } = found;
    const { length } = held.text;
    if (this.#quoting.position() === "quoted") this.#pass(marker.length);
    else if (CLOSING_TAGS.has(marker) || OPENING_TAGS.has(marker)) this.#readTag(marker);
    else if (!this.#readCalls(new Reader(held.text, 0, this.#isWhole), false)) return false;
    if (held.text.length === length) this.#pass(1);
    return true;
  }

  #readTag(tag: string): void {
    const isMention = this.#quoting.position() === "inSentence" && this.#held.before === " ";
    const isUnopened = CLOSING_TAGS.has(tag) && !this.#sawOpeningTag && !isMention;
    this.#sawOpeningTag ||= OPENING_TAGS.has(tag);
    if (isUnopened && !this.#options.isReasoning) this.#options.onUnopenedTag();
    this.#pass(tag.length);
    // What came before the tag was reasoning, and has no bearing on the answer after it.
    if (CLOSING_TAGS.has(tag) && !isMention) this.#quoting = new Quoting();
  }

  #readCalls(reader: Reader, allowsBare: boolean): boolean {
    const { tools, isReasoning, isJsonAnswer, onCalls } = this.#options;
    const position = this.#quoting.position();
    if (!isReasoning && position !== "inSentence" && endsInMarkers(reader)) {
      this.hasStrayMarkers = this.#isWhole;
      return false;
    }
    const start = reader.at;
    const markups = readMarkups(reader, { tools, allowsBare, isFinished: this.#isFinished });
    const isOffered = ({ calls }: Markup) => calls.every(({ name }) => tools.find(name));
    const isBare = markups[0]?.isBare === true;
    const areCalls = markups.some(isOffered) && position !== "inSentence" &&
      (isReasoning || isBare
        ? reader.isAtEnd() && markups.every(isOffered)
        : !continuesSentence(reader, position, this.#quoting.last));
    if (reader.needsMore) return false;

    if (!areCalls || (isBare && (!this.#isFinished || isJsonAnswer(reader.text)))) {
      if (reader.at > start) this.#pass(reader.at);
      return true;
    }
    if (isReasoning) {
      markups.forEach(onCalls);
      return false;
    }
    const followsText = !this.#atStart && /\S/.test(this.#held.before);
    let done = 0;
    for (const markup of markups) {
      if (isOffered(markup)) {
        this.#drop(markup.end - done);
        onCalls(markup);
      } else this.#pass(markup.end - done);
      done = markup.end;
    }
    // White space after a call is kept only where it parts two pieces of text.
    const space = reader.skipSpace();
    if (!followsText || reader.isAtEnd()) this.#drop(space.length);
    return true;
  }

  #pass(length: number): void {
    this.#held.take(length, this.#write);
  }

  #drop(length: number): void {
    this.#held.take(length);
    this.hasChanged = true;
  }

  readonly #write = (delta: Delta): void => {
    this.#quoting.add(delta.text);
    this.#options.write(delta);
  };
}
