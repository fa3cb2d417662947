import { TextBuffer } from "../../text_buffer.ts";

/**
 * Where in prose a marker stands. At a `break`, which is the start of a line or the end of a
 * sentence, it may be a call. So it may when it is `attached` to a word, as special tokens are.
 */
export type Position = "quoted" | "inSentence" | "attached" | "break";

const CLOSING_QUOTES = new Map([["“", "”"], ["„", "“"], ["«", "»"], ["「", "」"], ["『", "』"]]);
const SINGLE_QUOTES = new Map([["'", "'"], ["‘", "’"]]);
/** What is between these may have paragraphs of its own. */
const LONG_QUOTES = [['"""', '"""'], ["<!--", "-->"]] as const;
const BEFORE_QUOTE = /^[\s([{:=,*_]?$/;
const SENTENCE_END = /[.!?:…。！？：\p{Extended_Pictographic}\p{Variation_Selector}]/u;
const WORD_END = /[\p{L}\p{N})\]%"'`”’）]/u;
const CODE_INDENT = 4;
const FENCE_LENGTH = 3;

/** Backticks or tildes in a row. */
interface Run {
  readonly char: string;
  readonly startsLine: boolean;
  length: number;
}

/** Follows the Markdown and the quotation marks of a text, to tell what is only being shown. */
export class Quoting {
  /** The last character that was not white space. */
  last = "";

  /** Most answers hold no marker, so their text is never read. */
  #unread = new TextBuffer();
  #previous = "";
  /** The line's first few characters, after its indentation. */
  #lineStart = "";
  /** The start of the HTML tag that is being read. */
  #tag = "";
  #indent = 0;
  #run: Run | undefined;
  #fence: Run | undefined;
  #isOnFenceLine = false;
  #inlineCode: Run | undefined;
  #htmlCode = false;
  #blockQuote = false;
  #closingQuote = "";
  #singleQuote = "";
  #closingLongQuote = "";
  /** The last few characters of prose. */
  #recent = "";

  add(text: string): void {
    this.#unread.add(text);
  }

  /** The position of a marker that comes right after the text so far. */
  position(): Position {
    for (const char of this.#unread.text) this.#read(char);
    this.#unread = new TextBuffer();
    this.#endRun("<");
    const isQuoted = this.#isInCode() || this.#htmlCode || this.#blockQuote ||
      this.#closingQuote + this.#singleQuote + this.#closingLongQuote !== "";
    if (isQuoted) return "quoted";
    if (this.#indent >= CODE_INDENT || /^\d+\.\s*$/.test(this.#lineStart)) return "inSentence";
    if (this.#lineStart === "" || SENTENCE_END.test(this.last)) return "break";
    return WORD_END.test(this.#previous) ? "attached" : "inSentence";
  }

  #isInCode(): boolean {
    return this.#fence !== undefined || this.#inlineCode !== undefined;
  }

  #read(char: string): void {
    if (char !== this.#run?.char) this.#endRun(char);
    if (char === "\n") this.#endLine();
    else if (this.#lineStart === "" && /\s/.test(char)) this.#indent += char === "\t" ? 4 : 1;
    else {
      if (char === "`" || char === "~") {
        this.#run ??= { char, startsLine: this.#lineStart === "", length: 0 };
        this.#run.length++;
      } else if (!this.#isInCode()) this.#readProse(char);
      if (this.#lineStart.length < 8) this.#lineStart += char;
      if (char > " ") this.last = char;
    }
    this.#previous = char;
  }

  #readProse(char: string): void {
    if (char === ">" && this.#lineStart === "") this.#blockQuote = true;
    if (char === "<") this.#tag = char;
    else if (this.#tag !== "") this.#readTag(char);
    this.#readLongQuote(char);

    if (char === this.#closingQuote) this.#closingQuote = "";
    else if (char === this.#singleQuote) this.#singleQuote = "";
    else if (char === '"' || SINGLE_QUOTES.has(char)) {
      // Elsewhere these are inches and apostrophes.
      if (!BEFORE_QUOTE.test(this.#previous)) return;
      if (char === '"') this.#closingQuote ||= char;
      else this.#singleQuote = SINGLE_QUOTES.get(char) ?? "";
    } else this.#closingQuote ||= CLOSING_QUOTES.get(char) ?? "";
  }

  #readLongQuote(char: string): void {
    const recent = this.#recent = this.#recent.slice(-3) + char;
    const closing = this.#closingLongQuote;
    if (closing === "") {
      this.#closingLongQuote = LONG_QUOTES.find(([open]) => recent.endsWith(open))?.[1] ?? "";
    } else if (recent.endsWith(closing)) this.#closingLongQuote = "";
    if (this.#closingLongQuote !== closing) this.#recent = "";
  }

  #readTag(char: string): void {
    if (/[a-z/]/.test(char) && this.#tag.length < "</blockquote".length) {
      this.#tag += char;
      return;
    }
    const tag = /^<(\/?)(?:pre|code|blockquote)$/.exec(this.#tag);
    if (tag) this.#htmlCode = tag[1] === "";
    this.#tag = "";
  }

  #endRun(next: string): void {
    const run = this.#run;
    if (run === undefined) return;
    this.#run = undefined;
    const { char, length, startsLine } = run;
    if (this.#fence) {
      const mayClose = this.#isOnFenceLine || (startsLine && /\s/.test(next));
      const matches = char === this.#fence.char && length >= this.#fence.length;
      if (mayClose && matches) this.#fence = undefined;
    } else if (this.#inlineCode) {
      if (char === "`" && length === this.#inlineCode.length) this.#inlineCode = undefined;
    } else if (length >= FENCE_LENGTH && (startsLine || char === "`")) {
      this.#fence = run;
      this.#isOnFenceLine = true;
    } else if (char === "`") this.#inlineCode = run;
  }

  #endLine(): void {
    // A blank line ends a paragraph, and with it all but a block of code or a long quotation.
    if (this.#lineStart === "") {
      this.#inlineCode = undefined;
      this.#closingQuote = "";
      this.#blockQuote = false;
    }
    this.#isOnFenceLine = false;
    this.#lineStart = this.#singleQuote = this.#recent = "";
    this.#indent = 0;
  }
}
