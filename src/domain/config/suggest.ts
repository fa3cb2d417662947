// Suggestions for misspelt names. A far-fetched one would send its reader the wrong way.
import { Array, Order } from "effect";
import { distance } from "fastest-levenshtein";
import { quote } from "../text.ts";

const MAX_TYPOS = 2;
const LETTERS_PER_TYPO = 3;

/** A sentence to append to a message, with a space before it. It is empty if no name is close. */
export const didYouMean = (misspelt: string, names: ReadonlyArray<string>): string => {
  const given = normalize(misspelt);
  const close = names.flatMap((name) => {
    const known = normalize(name);
    const length = Math.max(given.length, known.length);
    const typos = countTypos(given, known);
    return typos <= Math.min(MAX_TYPOS, length / LETTERS_PER_TYPO) ? [{ name, typos }] : [];
  });
  const closest = Array.sortWith(close, ({ typos }) => typos, Order.number)[0];
  return closest === undefined ? "" : ` Did you mean ${quote(closest.name)}?`;
};

/** `api_key`, `API-KEY` and `apiKey` differ only in style. */
const normalize = (name: string) => name.toLowerCase().replace(/[-_ ]/g, "");

/** Edit distance counts a swap of two letters as two edits, but "prot" is one slip from "port". */
const countTypos = (a: string, b: string): number => {
  const at = a.split("").findIndex((letter, i) => letter !== b[i]);
  const isSwap = at >= 0 && a[at] === b[at + 1] && a[at + 1] === b[at];
  const withSwap = isSwap ? 1 + countTypos(a.slice(at + 2), b.slice(at + 2)) : Infinity;
  return Math.min(distance(a, b), withSwap);
};
