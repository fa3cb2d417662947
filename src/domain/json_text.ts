// Scans and measures JSON text without parsing it.

/** Where the string that starts at `opening` ends, or the text's length if it does not. */
export const closingQuote = (text: string, opening: number): number => {
  for (let at = text.indexOf('"', opening + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
};

/** Counts the values in a text as `valueCounter` does. It gives nothing past `maxDepth` levels. */
const countWithin = (text: string, maxDepth: number): number | undefined => {
  let depth = 0;
  let count = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === ",") count++;
    else if (char === "}" || char === "]") depth--;
    else if (char === "{" || char === "[") {
      if (++depth > maxDepth) return undefined;
      count++;
    }
  }
  return count;
};

/** Whether the text nests more than `limit` levels, so that such a value need never be built. */
export const textNestsDeeperThan = (text: string, limit: number): boolean =>
  countWithin(text, limit) === undefined;

/** Follows JSON text piece by piece, to find where its first value ends without parsing it. */
export class ValueScanner {
  #depth = 0;
  #inString = false;
  #escaped = false;

  /** The position just after the value, or -1 if it goes on. It must be an object, list or string. */
  endIn(text: string, from = 0): number {
    for (let at = from; at < text.length; at++) {
      const char = text[at];
      if (this.#escaped) this.#escaped = false;
      else if (char === '"') {
        this.#inString = !this.#inString;
        if (!this.#inString && this.#depth === 0) return at + 1;
      } else if (this.#inString) this.#escaped = char === "\\";
      else if (char === "{" || char === "[") this.#depth++;
      else if ((char === "}" || char === "]") && --this.#depth === 0) return at + 1;
    }
    return -1;
  }
}

/** The bytes charged for each parsed value. A list of `{}` takes twenty times its text's size. */
export const VALUE_SIZE = 64;

const LINE_FEED = 0x0a;
const QUOTE = 0x22;
const COMMA = 0x2c;
const OPEN_ARRAY = 0x5b;
const BACKSLASH = 0x5c;
const OPEN_OBJECT = 0x7b;

const indexOrEnd = (text: string, char: string, from: number): number => {
  const at = text.indexOf(char, from);
  return at === -1 ? text.length : at;
};

/**
 * Counts the values in each piece of a JSON text, without parsing it. It counts commas and opening
 * brackets, so it is off by one for the whole and for each empty list or object.
 */
export const valueCounter = (): (piece: string) => number => {
  let state: "between" | "string" | "escape" = "between";
  return (piece) => {
    let count = 0;
    let current = state;
    let lineEnd = -1;
    let stop = -1;
    for (let at = 0; at < piece.length; at++) {
      // Most of a message is inside strings, so skip to where one may end, and to its escapes there.
      if (current === "string" && at > stop) {
        if (lineEnd < at) lineEnd = indexOrEnd(piece, "\n", at);
        const from = at;
        at = stop = Math.min(indexOrEnd(piece, '"', at), lineEnd);
        while (at > from && piece.charCodeAt(at - 1) === BACKSLASH) at--;
        if (at === piece.length) break;
      }
      const char = piece.charCodeAt(at);
      // No string holds a line break, so a stray quote in a log line or a comment ends there.
      if (char === LINE_FEED) current = "between";
      else if (current === "escape") current = "string";
      else if (char === QUOTE) current = current === "string" ? "between" : "string";
      else if (current === "string") current = char === BACKSLASH ? "escape" : current;
      else if (char === COMMA || char === OPEN_ARRAY || char === OPEN_OBJECT) count++;
    }
    state = current;
    return count;
  };
};

export const countValues = (text: string): number => valueCounter()(text);

/** One character beyond Latin-1, even an escaped one, makes a string take two bytes a character. */
export const sizeInMemory = (text: string): number =>
  // Joined into one pattern, these would take twenty times as long over base64.
  /[\u0100-\uffff]/.test(text) || (text.includes("\\u") && /\\u(?!00)/.test(text))
    ? text.length * 2
    : text.length;

/** An estimate of the memory that a JSON text takes once it is parsed. */
export const sizeOnceParsed = (text: string): number => sizeWithin(text, Infinity) ?? Infinity;

/** The same, or nothing for a text that nests more than `maxDepth` levels. */
export const sizeWithin = (text: string, maxDepth: number): number | undefined => {
  const count = countWithin(text, maxDepth);
  return count === undefined ? undefined : Math.max(sizeInMemory(text), count * VALUE_SIZE);
};
