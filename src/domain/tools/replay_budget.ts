// A client that sends its whole history with each request must stay within `limits.requestSize`. So
// as that history grows, tool results are given to the client in shorter forms, with links.
import { stringifyJson } from "../json.ts";

/** The bytes of a result's text that a short output, or a short seal, holds. */
export const SHORT_TEXT = 1024;

/**
 * The share of the limit up to which each is given whole. Outputs give way first, since a seal is
 * what the model reads on later turns, and a client may not know how to show a linked image.
 */
const WHOLE_UP_TO = { output: 1 / 2, seal: 3 / 4, image: 3 / 4 };

/** Estimates the size of the client's next request, if it sends back all that it has. */
export class ReplayBudget {
  readonly #limit: number;
  readonly #earlier: () => ReadonlyArray<unknown>;
  #size: number | undefined;

  /** `earlier` gives what the client already has. It is measured only once that matters. */
  constructor(limit: number, earlier: () => ReadonlyArray<unknown>) {
    this.#limit = limit;
    this.#earlier = earlier;
  }

  /** Counts `size` more bytes, and says whether they may be given whole. */
  take(kind: keyof typeof WHOLE_UP_TO, size: number): boolean {
    this.#size ??= this.#earlier().reduce<number>((sum, value) => sum + sizeInRequest(value), 0);
    const isWhole = this.#size + size <= this.#limit * WHOLE_UP_TO[kind];
    this.#size += isWhole ? size : SHORT_TEXT;
    return isWhole;
  }
}

/** The bytes of a value as JSON. Some clients write each character beyond ASCII as `\uXXXX`. */
export const sizeInRequest = (value: unknown): number => {
  const json = stringifyJson(value);
  let size = json.length;
  if (Buffer.byteLength(json) === size) return size;
  for (let at = 0; at < json.length; at++) if (json.charCodeAt(at) > 0x7f) size += 5;
  return size;
};
