/**
 * Where in prose a marker stands. At a `break`, which is the start of a line or the end of a
 * sentence, it may be a call. So it may when it is `attached` to a word, as special tokens are.
 */
export type Position = "quoted" | "inSentence" | "attached" | "break";

const CLOSING_QUOTES = new Map([["“", "”"], ["„", "“"], ["«", "»"], ["「", "」"], ["『", "』"]]);
const SINGLE_QUOTES = new Map([["'", "'"], ["‘", "’"]]);
const BEFORE_QUOTE = /^[\s([{:=,*_]?$/;
const SENTENCE_END = /[.!?:…。！？：\ufe0f\p{Extended_Pictographic}]/u;
const WORD_END = /[\p{L}\p{N})\]%"'`”’）]/u;
const CODE_INDENT = 4;
const FENCE_LENGTH = 3;

/** Follows the Markdown and the quotation marks of a text, to tell what is only being shown. */
export class Quoting {
  /** The last character that was not white space. */
  last = "";

  /** Most answers hold no marker, so their text is never read. */
  #unread = "";
  #previous = "";
  /** The line's first few characters, after its indentation. */
  #lineStart = "";
  /** The start of the HTML tag that is being read. */
  #tag = "";
  #indent = 0;
  /** The backticks or tildes just read, and whether they began their line. */
  #run = { text: "", startsLine: false };
  #fence: { readonly text: string; isOnItsLine: boolean } | undefined;
  #inlineCode = "";
  #htmlCode = false;
  #blockQuote = false;
  #closingQuote = "";
  #singleQuote = "";

  add(text: string): void {
    this.#unread += text;
  }

  /** The position of a marker that comes right after the text so far. */
  position(): Position {
    for (const char of this.#unread) this.#read(char);
    this.#unread = "";
    this.#endRun("<");
    const isQuoted = this.#fence !== undefined || this.#htmlCode || this.#blockQuote ||
      this.#inlineCode + this.#closingQuote + this.#singleQuote !== "";
    if (isQuoted) return "quoted";
    if (this.#indent >= CODE_INDENT || /^\d+\.\s*$/.test(this.#lineStart)) return "inSentence";
    if (this.#lineStart === "" || SENTENCE_END.test(this.last)) return "break";
    return WORD_END.test(this.#previous) ? "attached" : "inSentence";
  }

  #read(char: string): void {
    if (char !== this.#run.text[0]) this.#endRun(char);
    if (char === "\n") this.#endLine();
    else if (this.#lineStart === "" && /\s/.test(char)) this.#indent += char === "\t" ? 4 : 1;
    else {
      if (char === "`" || char === "~") {
        if (this.#run.text === "") this.#run.startsLine = this.#lineStart === "";
        this.#run.text += char;
      } else if (this.#fence === undefined && this.#inlineCode === "") this.#readProse(char);
      if (this.#lineStart.length < 8) this.#lineStart += char;
      if (char > " ") this.last = char;
    }
    this.#previous = char;
  }

  #readProse(char: string): void {
    if (char === ">" && this.#lineStart === "") this.#blockQuote = true;
    if (char === "<") this.#tag = char;
    else if (this.#tag !== "") this.#readTag(char);

    if (char === this.#closingQuote) this.#closingQuote = "";
    else if (char === this.#singleQuote) this.#singleQuote = "";
    else if (char === '"' || SINGLE_QUOTES.has(char)) {
      // Elsewhere these are inches and apostrophes.
      if (!BEFORE_QUOTE.test(this.#previous)) return;
      if (char === '"') this.#closingQuote ||= char;
      else this.#singleQuote = SINGLE_QUOTES.get(char) ?? "";
    } else this.#closingQuote ||= CLOSING_QUOTES.get(char) ?? "";
  }

  #readTag(char: string): void {
    if (/[a-z/]/.test(char) && this.#tag.length < 12) return void (this.#tag += char);
    const tag = /^<(\/?)(?:pre|code|blockquote)$/.exec(this.#tag);
    if (tag) this.#htmlCode = tag[1] === "";
    this.#tag = "";
  }

  #endRun(next: string): void {
    const { text, startsLine } = this.#run;
    if (text === "") return;
    this.#run.text = "";
    if (this.#fence) {
      const mayClose = this.#fence.isOnItsLine || (startsLine && /\s/.test(next));
      if (mayClose && text.startsWith(this.#fence.text)) this.#fence = undefined;
    } else if (this.#inlineCode !== "") {
      if (text === this.#inlineCode) this.#inlineCode = "";
    } else if (text.length >= FENCE_LENGTH && (startsLine || text.startsWith("`"))) {
      this.#fence = { text, isOnItsLine: true };
    } else if (text.startsWith("`")) this.#inlineCode = text;
  }

  #endLine(): void {
    // Only a block of code outlasts its paragraph.
    if (this.#lineStart === "") {
      this.#inlineCode = this.#closingQuote = "";
      this.#blockQuote = false;
    }
    if (this.#fence) this.#fence.isOnItsLine = false;
    this.#lineStart = this.#singleQuote = "";
    this.#indent = 0;
  }
}
