export type JsonObject = Readonly<Record<string, unknown>>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

// Servers bend their own formats, so these readers give an empty value for a wrong one.

export const asObject = (value: unknown): JsonObject => isObject(value) ? value : {};

export const asArray = (value: unknown): ReadonlyArray<unknown> =>
  Array.isArray(value) ? value : [];

export const asString = (value: unknown): string => typeof value === "string" ? value : "";

export const asNumber = (value: unknown): number | undefined =>
  typeof value === "number" && Number.isFinite(value) ? value : undefined;

/** Gives `undefined`, which no JSON text stands for, when the text is not JSON. */
export const parseJson = (text: string): unknown => {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
};

/** JSON in which half of a surrogate pair becomes U+FFFD. llama.cpp refuses a request with one. */
export const toWellFormedJson = (value: unknown): string => {
  const json = JSON.stringify(value);
  // Only a lone half is written as an escape.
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

/** The same check on JSON text, which spares building millions of nested arrays to refuse them. */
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

const closingQuote = (text: string, opening: number): number => {
  for (let at = text.indexOf('"', opening + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
};
