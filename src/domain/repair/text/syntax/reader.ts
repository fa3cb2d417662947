const SPACE = /\s*/y;
const NAME = /[\w.-]*/y;

/**
 * A cursor over text that may still be growing. It notes when a read reaches the end of the text,
 * so a grammar can be written as if the text were whole, and its result used only if that is safe.
 */
export class Reader {
  readonly text: string;
  at: number;
  /** Set once a read has depended on text that has not come yet. */
  needsMore = false;

  readonly #isWhole: boolean;

  constructor(text: string, at: number, isWhole: boolean) {
    this.text = text;
    this.at = at;
    this.#isWhole = isWhole;
  }

  /** The next character, or "" at the end. */
  peek(): string {
    if (this.at >= this.text.length) this.#reachEnd();
    return this.text.charAt(this.at);
  }

  sees(token: string): boolean {
    const { text, at } = this;
    if (at < text.length && text[at] !== token[0]) return false;
    if (text.length - at >= token.length) return text.startsWith(token, at);
    if (token.startsWith(text.slice(at))) this.#reachEnd();
    return false;
  }

  /** Whether `pattern`, which is global, matches anywhere in the rest of the text. */
  seesAhead(pattern: RegExp): boolean {
    pattern.lastIndex = this.at;
    const isThere = pattern.test(this.text);
    if (!isThere) this.#reachEnd();
    return isThere;
  }

  /** Reads `token`, and any white space before it. */
  take(token: string): boolean {
    const start = this.at;
    this.skipSpace();
    const isNext = this.sees(token);
    this.at = isNext ? this.at + token.length : start;
    return isNext;
  }

  /** Reads the longest of `tokens` that comes next, and any white space before it. */
  takeOneOf(tokens: Iterable<string>): string | undefined {
    const start = this.at;
    let found: string | undefined;
    this.skipSpace();
    for (const token of tokens) {
      if (token.length > (found?.length ?? 0) && this.sees(token)) found = token;
    }
    this.at = found === undefined ? start : this.at + found.length;
    return found;
  }

  /** Reads any number of `tokens`, in any order. Tells whether there was one. */
  takeAll(tokens: ReadonlyArray<string>): boolean {
    const start = this.at;
    while (tokens.length > 0 && this.takeOneOf(tokens) !== undefined);
    return this.at > start;
  }

  /** Reads a run of characters. `run` is a sticky pattern of the form `[...]*`. */
  takeRun(run: RegExp): string {
    run.lastIndex = this.at;
    const found = run.exec(this.text)?.[0] ?? "";
    this.at += found.length;
    if (this.at >= this.text.length) this.#reachEnd();
    return found;
  }

  skipSpace(): string {
    // Most reads start at a visible character, and are spared the pattern.
    const char = this.text.charAt(this.at);
    return char > " " && char <= "~" ? "" : this.takeRun(SPACE);
  }

  /** Reads the name of a tool or a parameter, and any white space before it. */
  takeName(): string {
    this.skipSpace();
    return this.takeRun(NAME);
  }

  /** Moves to the next `token`, or to the end if there is none. */
  skipTo(token: string): boolean {
    const found = this.text.indexOf(token, this.at);
    if (found === -1) this.#reachEnd();
    this.at = found === -1 ? this.text.length : found;
    return found !== -1;
  }

  /** Whether only white space is left. */
  isAtEnd(): boolean {
    return this.lookAhead(() => {
      this.skipSpace();
      return this.peek() === "";
    });
  }

  /** Runs `read`, and goes back to where it began. */
  lookAhead<A>(read: () => A): A {
    const start = this.at;
    const result = read();
    this.at = start;
    return result;
  }

  #reachEnd(): void {
    this.needsMore ||= !this.#isWhole;
  }
}
