const PIECES_PER_JOIN = 32;

/**
 * Collects streamed text. With `+=`, V8 would keep every piece and a node that links it, which
 * together take more than ten times the size of a token.
 */
export class TextBuffer {
  #joined: string;
  readonly #pieces: Array<string> = [];

  constructor(start = "") {
    this.#joined = start;
  }

  add(piece: string): void {
    if (this.#pieces.push(piece) === PIECES_PER_JOIN) this.#join();
  }

  get text(): string {
    this.#join();
    return this.#joined;
  }

  #join(): void {
    this.#joined += this.#pieces.join("");
    this.#pieces.length = 0;
  }
}
