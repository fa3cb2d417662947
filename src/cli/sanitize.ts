// What a model, a tool or a server says must not be able to drive the terminal.

/** Keeps line feeds and tabs, and no other control character. */
export const inert = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");

/** The same, and no later line of it can pass for the start of something else. */
export const indented = (text: string): string => inert(text).replaceAll("\n", "\n    ");

export const onOneLine = (text: string): string => inert(text.replace(/\s+/g, " ").trim());

/**
 * Spells out controls, and what is invisible or reorders text, as JSON's escapes. So nothing is
 * hidden from a reader, and compact JSON keeps its meaning.
 */
export const escaped = (text: string): string =>
  text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (char) =>
      char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
