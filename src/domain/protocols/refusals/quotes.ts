// Finds the words that an error has in common with its request. Servers quote a request in their
// errors, and a user or a tool may have written anything there, including another error's wording.
import { Record } from "effect";
import { isObject } from "../../json.ts";
import { SLICE, type Sliced } from "../../slices.ts";

/**
 * A word is the first group. Escapes are passed over like spaces, so that text compares equal to
 * its JSON, Python, URL and HTML forms. In a script without case, each character counts as a word.
 */
const WORD =
  /\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|[nrt])|%[\da-fA-F]{2}|&#?\w{2,6};|(\p{Lu}?\p{Ll}{1,64}|\p{Lu}{1,64}|\d{1,64}|\p{Lo})/gu;

interface Word {
  readonly text: string;
  readonly at: number;
}

/** Three words in a row. A quote that was cut short still has some, and chance gives few. */
type Trigram = readonly [Word, Word, Word];

const keyOf = ([a, b, c]: Trigram) => `${a.text} ${b.text} ${c.text}`;

/** Visits the trigrams of a text, apart from those with a word that is not `wanted`. */
function* visitTrigrams(
  text: string,
  wanted: (word: string) => boolean,
  visit: (trigram: Trigram) => void,
): Sliced<void> {
  let first: Word | undefined, second: Word | undefined;
  let pauseAt = SLICE;
  for (const { 1: found, index: at } of text.matchAll(WORD)) {
    if (at >= pauseAt) {
      pauseAt = at + SLICE;
      yield;
    }
    if (found === undefined) continue;
    const lower = found.toLowerCase();
    const third = wanted(lower) ? { text: lower, at } : undefined;
    if (first && second && third) visit([first, second, third]);
    [first, second] = [second, third];
  }
}

/** A copy of a text in which each word that it is given starts with another letter. */
const makeMisspeller = (text: string, keepsNumbers = false) => {
  let units: Buffer | undefined;
  return {
    misspell: (words: Trigram) => {
      units ??= Buffer.from(text, "utf16le");
      for (const word of words) {
        if (keepsNumbers && /\d/.test(word.text)) continue;
        units.write(word.text.startsWith("x") ? "z" : "x", word.at * 2, "utf16le");
      }
    },
    result: () => units?.toString("utf16le"),
  };
};

/** Whether a field holds no text that anyone wrote, or must stay as it is to reach the same model. */
const isLeftAlone = (name: string, value: unknown) =>
  ["_tag", "model", "file_data"].includes(name) ||
  (name === "url" && typeof value === "string" && value.startsWith("data:"));

/** Replaces each text in a value. The name of a field is a text too, if it has a space in it. */
const mapTexts = (
  value: unknown,
  f: (text: string, field?: string) => string,
  field?: string,
): unknown => {
  if (typeof value === "string") return f(value, field);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, f));
  if (!isObject(value) || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(
    Record.toEntries(value).map(([name, inner]) => [
      /\s/.test(name) ? f(name) : name,
      isLeftAlone(name, inner) ? inner : mapTexts(inner, f, name),
    ]),
  );
};

/** An error's wording and its request, each with the words that they share misspelt. */
interface Misspelt<A> {
  readonly wording: string;
  /** It is as long as the original, and so just as likely to be too long. */
  readonly request: A;
}

/** Gives nothing if the wording cannot be quoting the request. */
export function* misspellQuotes<A>(wording: string, request: A): Sliced<Misspelt<A> | undefined> {
  const trigrams: Array<Trigram> = [];
  yield* visitTrigrams(wording, () => true, (trigram) => trigrams.push(trigram));
  const words = new Set(trigrams.flat().map(({ text }) => text));
  const keys = new Set(trigrams.map(keyOf));

  const texts = new Map<string, string | undefined>();
  mapTexts(request, (text, field) => {
    texts.set(text, field);
    return text;
  });
  const shared = new Set<string>();
  const replacements = new Map<string, string | undefined>();
  let sincePause = 0;
  for (const [text, field] of texts) {
    // Some servers parse a call's arguments, so these must stay JSON.
    const { misspell, result } = makeMisspeller(text, field === "arguments");
    yield* visitTrigrams(text, (word) => words.has(word), (trigram) => {
      const key = keyOf(trigram);
      if (!keys.has(key)) return;
      shared.add(key);
      misspell(trigram);
    });
    replacements.set(text, result());
    if ((sincePause += text.length) >= SLICE) {
      sincePause = 0;
      yield;
    }
  }
  if (shared.size === 0) return undefined;

  const { misspell, result } = makeMisspeller(wording);
  trigrams.filter((trigram) => shared.has(keyOf(trigram))).forEach(misspell);
  return {
    wording: result() ?? wording,
    request: mapTexts(request, (text) => replacements.get(text) ?? text) as A,
  };
}
