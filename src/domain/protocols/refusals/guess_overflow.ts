// Reads an error whose wording is not known, for whether it speaks of the prompt's size.
import { isAboutAccount } from "./final.ts";
import { inOtherLanguages } from "./languages.ts";
import type { Overflow } from "./overflow.ts";
import { sizesIn } from "./wording.ts";

/** llama.cpp and Ollama refuse some requests with a 500, and an error in a stream counts as a 502. */
const REFUSALS = [400, 413, 422, 500, 502];

const anyOf = (...patterns: ReadonlyArray<string>) => new RegExp(patterns.join("|"));
const words = (list: string) => `\\b(${list.replaceAll(", ", "|")})s?\\b`;

const CONTEXT = anyOf(words("context (length|window|size|limit)"), "上下文");
const PROMPT = anyOf(
  words(
    "prompt, input, message, conversation, chat(?![./ ]?(completion|template)), history, transcript, context, sequence",
  ),
  "上下文|输入|提示",
);
const REQUEST = anyOf(
  words("request, payload, body, entity, content, text, token"),
  inOtherLanguages("prompt"),
);
const UNIT = anyOf(
  words(
    "length, size, token, context, window, character, char, byte, [km]i?b, prompt, conversation",
  ),
  inOtherLanguages("size"),
);
const TOO_LARGE = anyOf(
  words("too (long|large|big|lengthy), over(size|sized|long), shorten, shorter"),
  words("too (many|much) (\\w+ ){0,2}(token|message|character|byte|text|input|context)"),
  words("more (text|input|tokens) than, (trim|shrink|cut down) (the|your)"),
  words("out of (context|room|tokens)(?! \\w)"),
  inOtherLanguages("tooLarge"),
);
const OVER_A_LIMIT = anyOf(
  "exceed|overflow|overr[au]n|surpass|outgr[eo]w|\\d ?> ?\\d|(not|n't) fit|no room",
  words("(longer|larger|bigger|greater|more|less|fewer) than, (over|above|beyond|past) (the|its)"),
  words(
    "at most, up to, reduce, reached, full, exhausted, limited to, capped at, (max\\w*|limit) is",
  ),
  words("over (\\w+ ){1,4}(limit|cap|maximum), (cannot|can't) (hold|handle|take)"),
  inOtherLanguages("exceeds"),
);

const CONTRAST = anyOf(">", words("but, only, limit, max, maximum"));

/** A limit on what may be used or spent, which a shorter prompt would only hide. */
const ALLOWANCE = anyOf(
  words("rate ?limit\\w*, throttl\\w+, per (sec|second|min|minute|hour|day|month), [tr]p[md]"),
  words("hourly, daily, weekly, monthly, quota, credit, balance, billing, afford, spend\\w*"),
  words("too many requests, concurren\\w+, please wait, (try again|retry) (later|in|after)"),
);
/** Other things that can be too large. */
const OTHER_SUBJECT = anyOf(
  words("image, pixel, audio, video, file, pdf, attachment, url, header, metadata, deadline"),
  words("(tool|function)(?!s? (result|output|response)), schema, grammar, enum, name, description"),
  words("id, key, stop, logprob, temperature, timeout, timed out, retries"),
  inOtherLanguages("otherSubject"),
);
const OUTPUT = anyOf(
  words(
    "max ?(new )?tokens(?! allowed), (?<!tool )(output|response), completion, generat\\w+, n(um)? predict",
  ),
  words("thinking, reasoning"),
  inOtherLanguages("output"),
);

/** Words that come with errors of every kind. "Input should be" is Pydantic's, for any field. */
const BOILERPLATE =
  /(invalid|bad) (request|input)|input (validation|should be)|(took|taking|wait\w*) too long/g;

/** What Ollama 0.33 says of Qwen's prompts, once it has dropped the question to make one fit. */
const LOST_QUESTION = "no user query found in messages";

const inPlainWords = (text: string) =>
  text.replace(/([a-z]{2})([A-Z])/g, "$1 $2").replaceAll("_", " ").toLowerCase()
    .replace(BOILERPLATE, "");

/** The overflow that an error seems to report. `text` is its message and its code. */
export const guessOverflow = (status: number, text: string): Overflow | undefined => {
  if (!REFUSALS.includes(status)) return undefined;
  const plain = inPlainWords(text);
  if (ALLOWANCE.test(plain) || isAboutAccount(text)) return undefined;
  const speaksOfSize = text.includes(LOST_QUESTION) ||
    (status === 413 && !OTHER_SUBJECT.test(plain)) ||
    plain.split(/[.!?]\s|[\n。]/).some(saysPromptIsTooLarge);
  return speaksOfSize ? { ...statedSizes(text), isGuess: true } : undefined;
};

const ANY_SIZE = anyOf(
  words("long|large|big|huge|lengthy|heavy|length|len|size|fit|room|full|capacity|window|ctx"),
  "exce(ed|ss)|overflow|beyond|outgr[eo]w|too (many|much)",
  inOtherLanguages("size"),
  inOtherLanguages("exceeds"),
);
const COUNTED = anyOf(words("token, context, prompt, character, byte"));

/** Whether an error has any word of size. That is too little to go by without further evidence. */
export const mentionsSize = (text: string): boolean => {
  const plain = inPlainWords(text);
  if ([ALLOWANCE, OTHER_SUBJECT, OUTPUT].some((other) => other.test(plain))) return false;
  const hasCount = COUNTED.test(plain) && /\b\d{4,7}\b/.test(plain);
  return hasCount || ANY_SIZE.test(plain) || TOO_LARGE.test(plain);
};

const saysPromptIsTooLarge = (sentence: string): boolean => {
  const has = (pattern: RegExp) => pattern.test(sentence);
  if (has(OTHER_SUBJECT) && !has(CONTEXT)) return false;
  const isAboutPrompt = has(OUTPUT)
    ? PROMPT.test(sentence.replace(CONTEXT, ""))
    : has(PROMPT) || has(REQUEST);
  const comparesSizes = sizesIn(sentence).length === 2 && has(CONTRAST);
  return isAboutPrompt && (has(TOO_LARGE) || comparesSizes || (has(OVER_A_LIMIT) && has(UNIT)));
};

/** Two sizes are the prompt's and the limit. Whatever their unit, they show how much must go. */
const statedSizes = (text: string): Overflow => {
  const sizes = sizesIn(text);
  return sizes.length === 2 ? { window: Math.min(...sizes), prompt: Math.max(...sizes) } : {};
};
