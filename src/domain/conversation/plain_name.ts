/**
 * A name with its NULs and lone surrogates escaped. PostgreSQL refuses the first, and UTF-8 turns
 * all of the second into one character, which would make two names the same.
 */
export const escapeName = (name: string): string => JSON.stringify(name).slice(1, -1);
