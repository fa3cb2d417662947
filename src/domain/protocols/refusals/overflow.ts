// How model servers word a prompt that does not fit, and the sizes that they give.
import { asNumber, type JsonObject } from "../../json.ts";
import type { Wording } from "./wording.ts";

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
  /**
   * @internal The error only seems to be about the prompt's size. It keeps its own status and code,
   * and nothing is learnt from it.
   */
  readonly isGuess?: boolean;
  /** @internal The server gave no error. Sluice found that it drops a part of this prompt. */
  readonly isSilent?: boolean;
  /** @internal The request has the same words, but a probe has shown these to be the server's. */
  readonly isConfirmed?: boolean;
  /** @internal The words may be a quote from the request, so they hold for no other request. */
  readonly mayBeQuote?: boolean;
}

/** The pattern's groups are named after the sizes of `Overflow`, or `total` and `output`. */
interface OverflowWording extends Wording {
  readonly isCrowded?: true;
}

/** A message may match several entries, and each adds the sizes that it finds. */
const WORDINGS: ReadonlyArray<OverflowWording> = [
  {
    source: "vLLM 0.9 to 0.18, OpenAI, DeepSeek, OpenRouter",
    pattern: /maximum context length is (?<window>\d+)/i,
  },
  {
    source: "vLLM 0.9, OpenAI, DeepSeek",
    pattern: /you requested \d+ tokens \((?<prompt>\d+) in the messages/i,
  },
  { source: "vLLM 0.9", pattern: /you requested (?<prompt>\d+) tokens in the messages/i },
  {
    source: "vLLM 0.11",
    pattern: /context length is \d+ tokens.{1,12}your request has (?<prompt>\d+) input tokens/i,
  },
  {
    source: "vLLM 0.11",
    pattern: /prompt \(length (?<prompt>\d+)\).{1,80}maximum model length of (?<window>\d+)/i,
  },
  {
    source: "vLLM 0.16",
    pattern: /you passed (?<prompt>\d+) input tokens(?: and requested (?<output>\d+) output)?/i,
  },
  { source: "vLLM 0.16", pattern: /model's context length is only (?<window>\d+)/i },
  {
    source: "vLLM 0.18",
    pattern: /your prompt contains (?:at least (?<promptAtLeast>\d+)|(?<prompt>\d+)) input tokens/i,
  },
  {
    source: "vLLM 0.18",
    pattern: /cannot be greater than max_model_len=(?:max_total_tokens=)?(?<window>\d+)/i,
  },
  {
    source: "SGLang 0.5, Together",
    pattern:
      /\((?<prompt>\d+) tokens\) is longer than the model's context length \((?<window>\d+)/i,
  },
  {
    source: "SGLang 0.5",
    pattern: /exceeds the model's maximum context length of (?<window>\d+)/i,
  },
  { source: "SGLang 0.5", pattern: /tokens: (?<prompt>\d+) tokens from the input messages/i },
  {
    source: "SGLang 0.5",
    pattern:
      /\((?<prompt>\d+) tokens\) exceeds the maximum allowed length \((?<window>\d+) tokens/i,
  },
  { source: "Ollama 0.24", pattern: /the input length exceeds the context length/i },
  {
    source: "Ollama 0.24 with MLX",
    pattern:
      /\((?<prompt>\d+) tokens\) exceeds the model's maximum context length \((?<window>\d+)/i,
  },
  { source: "Ollama 0.33", pattern: /prompt is longer than the context length/i },
  { source: "Ollama Cloud", pattern: /exceeded (?:max )?context length by (?<excess>\d+) tokens/i },
  {
    source: "llama.cpp 3c585b3",
    pattern:
      /(?:\((?<prompt>\d+) tokens\) )?exceeds the available context size(?: \((?<window>\d+))?/i,
  },
  {
    source: "llama.cpp 3c585b3",
    pattern: /\((?<prompt>\d+) tokens\) is larger than the max context size \((?<window>\d+)/i,
  },
  { source: "llama.cpp 3c585b3", pattern: /context size has been exceeded/i, isCrowded: true },
  {
    source: "LM Studio 0.3",
    pattern: /keep the first (?<promptAtLeast>\d+) tokens when context the overflows/i,
  },
  { source: "LM Studio 0.3", pattern: /loaded with context length of only (?<window>\d+)/i },
  { source: "LM Studio 0.4", pattern: /initial prompt is greater than the context length/i },
  {
    source: "LM Studio 0.4",
    pattern: /n_keep:? \(?(?<promptAtLeast>\d+)\)? ?>= n_ctx:? \(?(?<window>\d+)/,
  },
  {
    source: "TGI 3.3",
    pattern:
      /`inputs` tokens \+ `max_new_tokens` must be <= (?<window>\d+)\. Given: (?<prompt>\d+)/,
  },
  {
    source: "TGI 3.3",
    pattern: /`inputs` must have less than (?<window>\d+) tokens\. Given: (?<prompt>\d+)/,
  },
  { source: "OpenAI", pattern: /input exceeds the context window/i },
  { source: "OpenAI", pattern: /your messages resulted in (?<prompt>\d+) tokens/i },
  { source: "OpenAI", pattern: /input tokens exceed the configured limit of (?<window>\d+)/i },
  {
    source: "Anthropic",
    pattern: /prompt is too long(?:: (?<prompt>\d+) tokens > (?<window>\d+) maximum)?/i,
  },
  { source: "Anthropic", pattern: /exceed context limit: (?<prompt>\d+) \+ \d+ > (?<window>\d+)/i },
  { source: "Bedrock", pattern: /input is too long for requested model/i },
  {
    source: "Gemini",
    pattern: /input token count (?:\((?<prompt>\d+)\) )?exceeds the maximum\D{1,40}(?<window>\d+)/i,
  },
  {
    source: "Mistral",
    pattern: /prompt contains (?<prompt>\d+) tokens.{1,60}with (?<window>\d+) maximum context/i,
  },
  { source: "Groq, Cerebras", pattern: /reduce the length of the messages or completion/i },
  {
    source: "Cerebras",
    pattern: /current length is (?<prompt>\d+) while limit is (?<window>\d+)/i,
  },
  {
    source: "xAI",
    pattern: /maximum prompt length is (?<window>\d+) but the request contains (?<prompt>\d+)/i,
  },
  // What it calls "requested" may include the output limit.
  { source: "Kimi", pattern: /exceeded model token limit: ?(?<window>\d+)/i },
  { source: "GLM", pattern: /prompt (?:too long|exceeds max length)/i },
  { source: "MiniMax", pattern: /context window exceeds limit/i },
  { source: "DashScope", pattern: /range of input length should be \[1, ?(?<window>\d+)\]/i },
  {
    source: "GitHub Copilot",
    pattern: /prompt token count of (?<prompt>\d+) exceeds the limit of (?<window>\d+)/i,
  },
  {
    source: "OpenRouter",
    pattern: /you requested about (?<total>\d+) tokens \((?:[^)]* (?<output>\d+) in the output)?/i,
  },
  {
    source: "OpenRouter",
    pattern: /length (?<prompt>\d+) exceeds the maximum allowed input length of (?<window>\d+)/i,
  },
  {
    source: "DS4, 2026",
    pattern: /prompt has (?<prompt>\d+) tokens, but the configured context size is (?<window>\d+)/i,
  },
  { source: "LiteLLM", pattern: /ContextWindowExceededError/ },
];

/** No model is loaded with less, so a smaller number is a placeholder or a misreading. */
const MIN_WINDOW = 128;

const asCount = (value: unknown, min = 1): number | undefined => {
  const count = asNumber(value);
  return count !== undefined && Number.isSafeInteger(count) && count >= min ? count : undefined;
};

export const asWindow = (value: unknown): number | undefined => asCount(value, MIN_WINDOW);

export const isOverflowMessage = (message: string): boolean =>
  WORDINGS.some(({ pattern }) => pattern.test(message));

/** Reads an error's message, and the `fields` that llama.cpp puts beside it. */
export const readOverflow = (message: string, fields: JsonObject = {}): Overflow => {
  const known = WORDINGS.filter(({ pattern }) => pattern.test(message));
  if (known.some(({ isCrowded }) => isCrowded)) return { isCrowded: true };
  const groups = known.map(({ pattern }) => pattern.exec(message)?.groups);
  const size = (name: string) => asCount(Number(groups.find((all) => all?.[name])?.[name]));

  const window = asWindow(fields.n_ctx) ?? asWindow(size("window"));
  const output = size("output") ?? 0;
  const prompt = asCount(fields.n_prompt_tokens) ?? size("prompt") ??
    asCount((size("total") ?? 0) - output);
  // vLLM stops counting at the first token that does not fit.
  return prompt !== undefined && prompt + output - 1 === window
    ? { window, promptAtLeast: prompt }
    : { window, prompt, promptAtLeast: size("promptAtLeast"), excess: size("excess") };
};
