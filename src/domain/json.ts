// Reads and measures JSON from other programs. Servers bend their own formats, so `asObject` and
// the readers like it give an empty value in place of one of the wrong type.

export type JsonObject = Readonly<Record<string, unknown>>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const asObject = (value: unknown): JsonObject => isObject(value) ? value : {};

export const asArray = (value: unknown): ReadonlyArray<unknown> =>
  Array.isArray(value) ? value : [];

export const asString = (value: unknown): string => typeof value === "string" ? value : "";

export const asNumber = (value: unknown): number | undefined =>
  typeof value === "number" && Number.isFinite(value) ? value : undefined;

/** Gives `undefined` when the text is not JSON. */
export const parseJson = (text: string): unknown => {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
};

/** Writes JSON that was read with `parseJson`. */
export const stringifyJson = (value: unknown): string => JSON.stringify(value);

/** JSON in which half of a surrogate pair becomes U+FFFD. llama.cpp refuses a request with one. */
export const toWellFormedJson = (value: unknown): string => {
  const json = stringifyJson(value);
  // `JSON.stringify` escapes a surrogate only when it is unpaired.
  return json.includes("\\ud")
    ? json.replace(/\\(?:ud[89a-f]..|[^u])/g, (escape) => escape.length > 2 ? "\uFFFD" : escape)
    : json;
};

/** Leaves out the fields that are `null` or `undefined`: strict servers refuse them. */
export const withoutEmpty = (fields: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

/** Whether `value` nests more than `limit` levels, which could overflow a recursive reader. */
export const nestsDeeperThan = (value: unknown, limit: number): boolean =>
  typeof value === "object" && value !== null &&
  (limit === 0 || Object.values(value).some((child) => nestsDeeperThan(child, limit - 1)));

/** The same check on JSON text, so that a hostile value is rejected before it is built. */
export const textNestsDeeperThan = (text: string, limit: number): boolean => {
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === "}" || char === "]") depth--;
    else if ((char === "{" || char === "[") && ++depth > limit) return true;
  }
  return false;
};

/** Like `parseJson`, but also gives `undefined` when the text nests more than `limit` levels. */
export const parseJsonWithin = (text: string, limit: number): unknown =>
  textNestsDeeperThan(text, limit) ? undefined : parseJson(text);

const closingQuote = (text: string, opening: number): number => {
  for (let at = text.indexOf('"', opening + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
};

/** The bytes charged for each parsed value. A list of `{}` takes twenty times its text's size. */
export const VALUE_SIZE = 64;

const LINE_FEED = 0x0a;
const QUOTE = 0x22;
const COMMA = 0x2c;
const OPEN_ARRAY = 0x5b;
const BACKSLASH = 0x5c;
const OPEN_OBJECT = 0x7b;

const SPECIAL_IN_STRING = ['"', "\\", "\n"];

/**
 * Counts the values in each piece of a JSON text, without parsing it. It counts commas and opening
 * brackets, so it is off by one for the whole and for each empty list or object.
 */
export const valueCounter = (): (piece: string) => number => {
  let state: "between" | "string" | "escape" = "between";
  return (piece) => {
    // Most of a large message is the inside of one string, which `includes` skips much faster.
    if (state === "string" && !SPECIAL_IN_STRING.some((char) => piece.includes(char))) return 0;
    let count = 0;
    let current = state;
    for (let at = 0; at < piece.length; at++) {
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
  /[\u0100-\uffff]|\\u(?!00)/.test(text) ? text.length * 2 : text.length;
