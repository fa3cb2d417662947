// What a server's token counts say of its tokenizer and its context window. The scale is the ratio
// of the tokens that it counts to those that Sluice estimates.
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { Overflow } from "../../domain/protocols/overflow.ts";

/** English text is near 1, and a byte a token is 4. A ratio outside these says nothing of the tokenizer. */
const MIN_SCALE = 0.6;
const MAX_SCALE = 8;

/** Below this, a count is mostly the chat template's own text. */
const MIN_PROMPT_TOKENS = 128;

/** The size of prompt that moves the scale halfway. */
const HALF_WEIGHT_TOKENS = 400;

/** Too low a scale costs a refusal or a truncated prompt, and too high a one only some room. */
const MAX_WEIGHT = { up: 0.75, down: 0.3 };

const moveScale = (
  scale: number,
  { estimate, text }: PromptSize,
  tokens: number,
  weight: number,
) => {
  const ratio = tokens / estimate;
  const isUsable = text >= MIN_PROMPT_TOKENS && ratio >= MIN_SCALE && ratio <= MAX_SCALE;
  // What images cost says little about the next prompt's text.
  return isUsable ? scale + (ratio - scale) * weight * Math.min(1, text / estimate) : scale;
};

/** The scale after a server has answered a prompt that it counted as `tokens`. */
export const scaleAfterUsage = (scale: number, prompt: PromptSize, tokens: number): number => {
  const max = tokens > prompt.estimate * scale ? MAX_WEIGHT.up : MAX_WEIGHT.down;
  const weight = Math.min(max, prompt.text / (prompt.text + HALF_WEIGHT_TOKENS));
  return moveScale(scale, prompt, tokens, weight);
};

/** The scale after a server has refused a prompt of at least `tokens`. */
export const scaleAfterOverflow = (scale: number, prompt: PromptSize, tokens: number): number =>
  Math.max(scale, moveScale(scale, prompt, tokens, 1));

/** How far an estimate can be out with nothing amiss. */
const TOLERANCE = 0.75;

/** No default window truncates a prompt to less. */
const MIN_TRUNCATED_TOKENS = 1024;

/** A prompt's estimated text, and the tokens that the server counted in it. */
export interface TokenCount {
  readonly text: number;
  readonly tokens: number;
}

/** Ollama answers a prompt that is too long by dropping its start. Only a low count shows it. */
export const isLowCount = ({ text, tokens }: TokenCount, scale: number): boolean =>
  text * scale > MIN_TRUNCATED_TOKENS && tokens < text * scale * TOLERANCE;

/** Whether a prompt is so near the window that it may really have been over it. */
export const mayOverflow = ({ estimate }: PromptSize, scale: number, window = Infinity): boolean =>
  estimate * scale > window * TOLERANCE;

/**
 * The window that a low count points to. Text that compresses well counts low too, so the count
 * must be one that truncation leaves, or the same as for an `earlier` prompt of another size.
 */
export const inferWindow = (
  { text, tokens }: TokenCount,
  earlier?: TokenCount,
): number | undefined => {
  if (tokens < MIN_TRUNCATED_TOKENS) return undefined;
  // Ollama keeps half of the window and two tokens. Older releases keep the whole window.
  if (Number.isInteger(Math.log2(tokens - 2))) return (tokens - 2) * 2;
  const isUnchanged = earlier?.tokens === tokens && Math.abs(earlier.text - text) > text / 20;
  return isUnchanged || Number.isInteger(Math.log2(tokens)) ? tokens : undefined;
};

/** The share of a refused request to try next, when the server gives no usable size. */
const RETRY_SHARE = 0.75;

/** A window and scale under which a refused prompt and its output no longer fit. */
export const windowAfterOverflow = (
  known: ContextWindow,
  { estimate }: PromptSize,
  output: number,
  { window: stated, prompt, promptAtLeast = 0, excess }: Overflow,
): Required<ContextWindow> => {
  // vLLM's lower bound is one token over, so a retry that trusted it would be refused again.
  const counted = prompt ?? promptAtLeast / RETRY_SHARE;
  const scale = Math.max(known.scale, counted / Math.max(estimate, 1));
  const tokens = estimate * scale;
  const sent = Math.floor(tokens + output);
  const window = Math.min(known.window ?? Infinity, stated ?? Infinity);
  if (sent > window && stated !== undefined) return { window, scale };

  const guess = excess === undefined ? sent * RETRY_SHARE : Math.max(tokens - excess, tokens / 4);
  return { window: Math.min(window, Math.floor(guess)), scale };
};
