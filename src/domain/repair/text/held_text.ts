import type { Delta } from "../../protocols/events.ts";

/** Up to this length, held text is read again at each delta. */
const SHORT = 512;

/** Text whose meaning is not known yet. What turns out to be plain goes on in its own deltas. */
export class HeldText {
  text = "";
  /** The character before `text`, or "" at the start. */
  before = "";

  #deltas: Array<Delta> = [];
  #next = 0;
  #dueAt = 0;

  /**
   * Tells whether it is time to read the text again. Long text must first grow by a quarter, which
   * keeps the cost of all the readings linear.
   */
  add(delta: Delta): boolean {
    this.#deltas.push(delta);
    this.text += delta.text;
    const { length } = this.text;
    if (length < this.#dueAt) return false;
    this.#dueAt = length < SHORT ? 0 : length * 1.25;
    return true;
  }

  /** Gives the first `length` characters to `write`. Without one, they are dropped. */
  take(length: number, write?: (delta: Delta) => void): void {
    if (length > 0) {
      this.before = this.text.charAt(length - 1);
      this.text = this.text.slice(length);
      this.#dueAt = 0;
    }
    let left = length;
    for (let delta; (delta = this.#deltas[this.#next]); this.#next++) {
      const { text } = delta;
      // A delta with no text has the logprob of a part of the next character.
      if (left === 0 && (this.text !== "" || write === undefined)) return;
      if (text.length > left) {
        write?.({ ...delta, text: text.slice(0, left) });
        const logprobs = write ? undefined : delta.logprobs;
        this.#deltas[this.#next] = { ...delta, text: text.slice(left), logprobs };
        return;
      }
      write?.(delta);
      left -= text.length;
    }
    this.#deltas = [];
    this.#next = 0;
  }
}
