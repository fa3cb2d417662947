// Estimates the tokens in a text. Words take about one for every four characters, but most open
// tokenizers take one for each digit, and start a new one wherever the kind of character changes.

/** The kinds of UTF-16 code unit. `WIDE` takes three bytes of UTF-8, or is half of four. */
const [LOWER, UPPER, DIGIT, SPACE, SIGN, TWO_BYTES, WIDE] = [0, 1, 2, 3, 4, 5, 6];

/**
 * Hundredths of a token that a character takes, by its kind (the column) and the kind before it (the
 * row). They are fitted to Qwen3. Each row is padded to eight, so that a shift finds it.
 */
// deno-fmt-ignore
const COSTS = Uint8Array.of(
  // a    A    0    _    ,    é   語
     25, 100, 100,  25,  30,  60, 100, 0, // a
     35,  60, 100,  25,  50,  60, 100, 0, // A
    100, 100, 100, 100, 100, 100, 100, 0, // 0
     25,  25, 165,  20,  40,  50, 100, 0, // _
     25,  50, 100,  25,  45,  60, 100, 0, // ,
     40,  60, 100,  25,  60,  45, 100, 0, // é
     50,  50, 100,  25,  60,  60, 100, 0, // 語
);

const ASCII_KINDS = Uint8Array.from({ length: 128 }, (_, code) => {
  const kinds = [[/[a-z]/, LOWER], [/[A-Z]/, UPPER], [/\d/, DIGIT], [/\s/, SPACE]] as const;
  return kinds.find(([pattern]) => pattern.test(String.fromCharCode(code)))?.[1] ?? SIGN;
});

const CHARACTERS_PER_TOKEN = 4;

/** Reads a text from its start, for as long as it stays within `limit` tokens. */
const scan = (text: string, limit: number) => {
  const most = limit * 100;
  let total = 0;
  let length = 0;
  let before = SIGN;
  for (; length < text.length; length++) {
    const code = text.charCodeAt(length);
    const kind = code < 0x80 ? ASCII_KINDS[code] ?? SIGN : code < 0x800 ? TWO_BYTES : WIDE;
    const next = total + (COSTS[before << 3 | kind] ?? 0);
    if (next > most) break;
    total = next;
    before = kind;
  }
  return { length, tokens: Math.ceil(total / 100) };
};

/** A longer text would hold up other streams, so this much of it is read, in even samples. */
const MAX_READ = 4 * 2 ** 20;
const SAMPLES = 256;

export const textTokens = (text: string): number => {
  if (text.length <= MAX_READ) return scan(text, Infinity).tokens;
  let tokens = 0;
  for (let sample = 0; sample < SAMPLES; sample++) {
    const start = Math.floor(text.length * sample / SAMPLES);
    tokens += scan(text.slice(start, start + MAX_READ / SAMPLES), Infinity).tokens;
  }
  return Math.ceil(tokens * text.length / MAX_READ);
};

/** The start of a text, within a number of tokens. */
export const headTokens = (text: string, tokens: number): string =>
  text.slice(0, scan(text, tokens).length).replace(/[\uD800-\uDBFF]$/, "");

/** Reads no more of a long text than it has to. */
export const fitsTokens = (text: string, tokens: number): boolean =>
  scan(text, tokens).length === text.length;

/** Filler text that is estimated at this many tokens. */
export const textOfTokens = (tokens: number): string => "x".repeat(tokens * CHARACTERS_PER_TOKEN);
