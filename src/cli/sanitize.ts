// Makes text from a model, a tool or a server safe to print, so it cannot control the terminal.

/** Replaces every control character except line feeds and tabs. */
export const sanitize = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");

/** Also indents every line after the first, so that none can look like a new log entry. */
export const sanitizeIndented = (text: string): string => sanitize(text).replaceAll("\n", "\n    ");

export const sanitizeOneLine = (text: string): string => sanitize(text.replace(/\s+/g, " ").trim());

/**
 * Writes control, invisible and reordering characters as JSON escapes. Nothing is then hidden from
 * the reader, and compact JSON keeps its meaning.
 */
export const escapeInvisible = (text: string): string =>
  text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (char) =>
      char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
