/** Shortens text that a message quotes, without splitting a surrogate pair. */
export const abbreviate = (text: string, length = 200): string =>
  text.length <= length ? text : `${text.slice(0, length).replace(/[\uD800-\uDBFF]$/, "")}…`;

/** Quotes someone else's text on one line. */
export const quote = (text: string): string =>
  `'${JSON.stringify(abbreviate(text, 100)).slice(1, -1)}'`;

export const formatSize = (bytes: number): string => {
  const units = ["bytes", "KiB", "MiB", "GiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power] ?? ""}`;
};

export const counted = (count: number, noun: string): string =>
  `${count} ${noun}${count === 1 ? "" : "s"}`;

/** The innermost message of a thrown value: `fetch failed` hides what went wrong in its cause. */
export const describeCause = (cause: unknown): string => {
  if (!(cause instanceof Error)) return String(cause);
  const inner: unknown = cause instanceof AggregateError ? cause.errors[0] : cause.cause;
  return inner instanceof Error ? describeCause(inner) : cause.message;
};

/** A text to stand for something inside other text. It is random, so nothing from outside has it. */
export const newMark = (): string => `#${crypto.getRandomValues(new BigUint64Array(1)).join("")}#`;

export const REDACTED = "<redacted>";

/** Removes secrets from text that a server may have echoed them in. */
export const redact = (text: string, secrets: ReadonlyArray<string>): string =>
  secrets
    // A value as short as "1" is no secret, and replacing it would garble the text.
    .filter((secret) => secret.length >= 6)
    .reduce((safe, secret) => safe.replaceAll(secret, REDACTED), text);

/** The longest start of `text` that takes at most `limit` bytes of UTF-8. */
export const headBytes = (text: string, limit: number): string =>
  text.length * 3 <= limit
    ? text
    : text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(limit)).read);

/** The longest end of `text` that takes at most `limit` bytes of UTF-8. */
export const tailBytes = (text: string, limit: number): string => {
  if (limit <= 0) return "";
  const bytes = Buffer.from(text.slice(-limit - 1));
  let start = Math.max(0, bytes.length - limit);
  // Continuation bytes are 10xxxxxx.
  while (((bytes[start] ?? 0) & 0xc0) === 0x80) start++;
  return bytes.toString("utf8", start);
};

/** The number captured by the first pattern that matches, or NaN if none does. */
export const numberIn = (text: string, patterns: ReadonlyArray<RegExp>): number =>
  Number(patterns.map((pattern) => pattern.exec(text)?.[1]).find(Boolean));

/**
 * Escapes a name's NULs, which PostgreSQL refuses, and its lone surrogates, which UTF-8 turns into
 * one and the same character, so that two names could collide.
 */
export const escapeName = (name: string): string => JSON.stringify(name).slice(1, -1);

export const unescapeName = (escaped: string): string => JSON.parse(`"${escaped}"`) as string;
