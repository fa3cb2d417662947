// How model servers word a prompt that does not fit, and the sizes that they give.
import { asNumber, type JsonObject } from "../json.ts";
import { numberIn } from "../text.ts";

/** What an overflow error states, in tokens. */
export interface Overflow {
  readonly window?: number;
  readonly prompt?: number;
  /** For a server that stopped counting, or that counted only a part. */
  readonly promptAtLeast?: number;
  /** How far the prompt is over a window that is not given. */
  readonly excess?: number;
  /** Other requests have filled a cache that they share, so this one may fit later. */
  readonly isCrowded?: boolean;
}

const CROWDED = /context size has been exceeded/i;

const WORDINGS = new RegExp(
  [
    "maximum context length",
    "exceeds the (available )?context (size|window)",
    CROWDED.source,
    "longer than the model's context length",
    "when context the overflows",
    "initial prompt is greater than the context length",
    "exceeded max context length",
    "cannot be greater than max_model_len",
    "ContextWindowExceededError",
  ].join("|"),
  "i",
);

const WINDOW = [
  /context (?:length|size) (?:is |of only |of |\()(\d+)/i,
  /\bn_ctx: (\d+)/,
  /\bmax_model_len=(?:max_total_tokens=)?(\d+)/,
];
const PROMPT = [
  /(?:request|input) \((\d+) tokens\)/i,
  /(?:request has|prompt contains) (\d+) input tokens/i,
  /messages resulted in (\d+) tokens/i,
];
const PROMPT_AT_LEAST = [/at least (\d+) input tokens/i, /(?:keep the first|n_keep:) (\d+)/i];
const TOTAL = [/you requested (?:about |a total of )?(\d+) tokens/i];
const COMPLETION = [/\b(\d+) (?:tokens )?(?:in|for) the (?:completion|output)/i];
const EXCESS = [/context length by (\d+) tokens/i];

/** No model is loaded with less, so a smaller number is a placeholder or a misreading. */
const MIN_WINDOW = 128;

const asCount = (value: unknown, min = 1): number | undefined => {
  const count = asNumber(value);
  return count !== undefined && Number.isSafeInteger(count) && count >= min ? count : undefined;
};

export const asWindow = (value: unknown): number | undefined => asCount(value, MIN_WINDOW);

export const isOverflowMessage = (message: string): boolean => WORDINGS.test(message);

/** Reads an error's message, and the `fields` that llama.cpp puts beside it. */
export const readOverflow = (message: string, fields: JsonObject = {}): Overflow => {
  if (CROWDED.test(message)) return { isCrowded: true };
  const number = (patterns: ReadonlyArray<RegExp>) => asCount(numberIn(message, patterns));
  // A total that is not broken down may hold the completion, and so says nothing of the prompt.
  const total = /requested [\w ]{1,40} tokens(?: \(|: )/i.test(message) ? number(TOTAL) : undefined;
  return {
    window: asWindow(fields.n_ctx) ?? asWindow(number(WINDOW)),
    prompt: asCount(fields.n_prompt_tokens) ?? number(PROMPT) ??
      asCount((total ?? 0) - (number(COMPLETION) ?? 0)),
    promptAtLeast: number(PROMPT_AT_LEAST),
    excess: number(EXCESS),
  };
};
