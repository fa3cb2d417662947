// Turns text into the terms that a tool search compares.
import { stem } from "porter2";

/** Lucene's English stop words. Longer lists drop words that tell tools apart, such as "before". */
const STOP_WORDS = new Set(
  ("a an and are as at be but by for if in into is it no not of on or such that the their then " +
    "there these they this to was will with").split(" "),
);

/** The scripts that put no space between words, and Korean, which joins particles to them. */
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}ー\p{sc=Hangul}` +
  String.raw`\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;
const UNSPACED_RUN = new RegExp(`([${UNSPACED}]+)`, "u");
/** Bounded, because normalising a long run of accents takes quadratic time. */
const WORD = /[\p{L}\p{M}\p{N}]{1,100}/gu;
/** Splits `getHTTPStatus` in three, but leaves the plural in `listURLs` whole. */
const CAMEL_CASE = /(?<=[\p{Ll}\p{N}])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}(?!s(?!\p{Ll}))\p{Ll})/u;
/** The accents of Latin, Greek and Cyrillic, and the optional vowels of Hebrew and Arabic. */
const ACCENTS = /[\u0300-\u036f\u05b0-\u05bc\u064b-\u0652]/g;

/** The words of a text, as they are written. */
const wordsOf = (text: string): ReadonlyArray<string> => text.match(WORD) ?? [];

/** Each character and each pair of neighbours, which stand in for words that have no bounds. */
const characterTerms = (run: string): ReadonlyArray<string> => {
  const characters = Array.from(run);
  const pairs = characters.slice(1).map((second, i) => `${characters[i] ?? ""}${second}`);
  // One letter of an alphabet such as Thai means nothing, but one Chinese character does.
  return pairs.length === 0 ? characters : [...run.match(/\p{sc=Han}/gu) ?? [], ...pairs];
};

/** A word in camelCase also counts whole, so that "github" finds "GitHub". */
const stemmedTerms = (word: string): ReadonlyArray<string> =>
  (/.\p{Lu}/u.test(word) ? [...new Set([...word.split(CAMEL_CASE), word])] : [word])
    .map((part) => part.toLowerCase())
    .filter((part) => part !== "" && !STOP_WORDS.has(part))
    .map((part) => stem(part));

/** The terms of one word, whatever its case, accents and English ending. */
const termsOf = (word: string): ReadonlyArray<string> => {
  if (/^\w+$/.test(word)) return stemmedTerms(word);
  // One character can stand for a whole phrase, which need not be read in full.
  const plain = word.normalize("NFKD").slice(0, 3 * word.length).replace(ACCENTS, "");
  return wordsOf(plain.normalize("NFC"))
    .flatMap((each) =>
      each.split(UNSPACED_RUN).flatMap((run, i) =>
        i % 2 === 1 ? characterTerms(run) : stemmedTerms(run)
      )
    );
};

/** Gives a function that lists a text's terms. It stems each word once, since that is slow. */
export const makeTokenizer = (): (text: string) => ReadonlyArray<string> => {
  const known = new Map<string, ReadonlyArray<string>>();
  return (text) => {
    const all: Array<string> = [];
    for (const word of wordsOf(text)) {
      let terms = known.get(word);
      if (terms === undefined) known.set(word, terms = termsOf(word));
      for (const term of terms) all.push(term);
    }
    return all;
  };
};

/** Takes out the syntax of a regular expression that would otherwise read as words, or split one. */
export const withoutPatternSyntax = (query: string): string =>
  query
    // [Ww]eather
    .replace(/\[(\p{L})\1\]/giu, (_, letter: string) => letter.toLowerCase())
    // (?i), (?:, (?P<name>, \b, {1,3} and [a-z0-9_]
    .replace(/\(\?(?:[a-z-]*[:)]|P?<\w+>)|\\[bdswAZ]|\{[\d,]+\}|\[\^?(?:\w-\w[_ -]?)+\]/gi, " ")
    .replace(/\\(?=[._-])/g, "");
