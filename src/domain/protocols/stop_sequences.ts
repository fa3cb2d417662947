// Ends an answer at a stop sequence. The Responses API has none, and a Chat server would also stop
// inside reasoning or a call, without saying which sequence it met. So Sluice looks for them itself.
import { type Part, textPart } from "../conversation/context.ts";
import { textTokens } from "../conversation/text_tokens.ts";
import type { Close, Delta, ModelEvent } from "./events.ts";

/** These bound the work for each delta. An API refuses a request that has more. */
export const MAX_STOP_SEQUENCES = 64;
export const MAX_STOP_LENGTH = 256;

/** What has been passed on of one message, and the deltas that may hold the start of a sequence. */
interface OpenMessage {
  length: number;
  held: Array<Delta>;
  isStopped?: true;
}

/** Takes a round's events in batches. The result does not depend on how its text is split. */
export class StopSequences {
  /** Once this is set, the rest of the answer need not be read. */
  found: string | undefined;

  readonly #sequences: ReadonlyArray<string>;
  readonly #messages = new Map<number, OpenMessage>();
  /** The items that began after the sequence. */
  readonly #dropped = new Set<number>();
  #output = 0;

  constructor(sequences: ReadonlyArray<string>) {
    this.#sequences = sequences.filter((sequence) => sequence !== "");
  }

  read(events: ReadonlyArray<ModelEvent>): Array<ModelEvent> {
    return events.flatMap((event): ReadonlyArray<ModelEvent> => {
      if (event._tag === "End") {
        if (this.found === undefined) return [event];
        const stop = { sequence: this.found, outputTokens: this.#output };
        return [{ ...event, outcome: { _tag: "Completed", stop } }];
      }
      if (event._tag === "Open") {
        if (this.found !== undefined) this.#dropped.add(event.index);
        else if (event.item._tag === "Message") {
          this.#messages.set(event.index, { length: 0, held: [] });
        }
      }
      if (this.#dropped.has(event.index)) return [];
      if (event._tag === "Delta") this.#output += textTokens(event.text);
      const message = this.#messages.get(event.index);
      if (message === undefined || event._tag === "Open") return [event];
      return event._tag === "Delta" ? this.#readDelta(message, event) : close(message, event);
    });
  }

  #readDelta(message: OpenMessage, delta: Delta): ReadonlyArray<Delta> {
    if (this.found !== undefined) {
      message.isStopped = true;
      return [];
    }
    message.held.push(delta);
    const text = message.held.map(({ text }) => text).join("");
    const match = firstMatch(text, this.#sequences);
    if (match === undefined) return release(message, safeLength(text, this.#sequences), false);
    this.found = match.sequence;
    message.isStopped = true;
    return release(message, match.start, true);
  }
}

/** The sequence that is whole first, as a server that tests each character would find it. */
const firstMatch = (text: string, sequences: ReadonlyArray<string>) =>
  sequences.map((sequence) => ({ sequence, start: text.indexOf(sequence) }))
    .filter(({ start }) => start !== -1)
    .sort((a, b) =>
      a.start + a.sequence.length - (b.start + b.sequence.length) || a.start - b.start
    )
    .at(0);

/** The length of the text before any end of it that a sequence begins with. */
const safeLength = (text: string, sequences: ReadonlyArray<string>): number => {
  for (let at = Math.max(text.length - MAX_STOP_LENGTH, 0); at < text.length; at++) {
    const rest = text.slice(at);
    if (sequences.some((sequence) => sequence.startsWith(rest))) return at;
  }
  return text.length;
};

/** Passes on the first `length` characters. Unless it is the last, a delta is kept whole. */
const release = (message: OpenMessage, length: number, isLast: boolean): ReadonlyArray<Delta> => {
  const released: Array<Delta> = [];
  let left = length;
  for (const delta of message.held) {
    if (delta.text.length > left) {
      if (isLast && left > 0) released.push({ ...delta, text: delta.text.slice(0, left) });
      break;
    }
    released.push(delta);
    left -= delta.text.length;
  }
  message.held = isLast ? [] : message.held.slice(released.length);
  message.length += isLast ? length : length - left;
  return released;
};

const close = (message: OpenMessage, event: Close): ReadonlyArray<ModelEvent> => {
  if (!message.isStopped || event.item._tag !== "Message") return [...message.held, event];
  const item = { ...event.item, parts: startOf(event.item.parts, message.length) };
  return [{ _tag: "Close", index: event.index, item, complete: true }];
};

const startOf = (parts: ReadonlyArray<Part>, length: number): ReadonlyArray<Part> => {
  let left = length;
  return parts.flatMap((part) => {
    const text = part._tag === "Text" ? part.text.slice(0, left) : "";
    left -= text.length;
    return text === "" ? [] : [textPart(text)];
  });
};
