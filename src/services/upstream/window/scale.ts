// A model's scale is the ratio of the tokens that its server counts to those that Sluice estimates.
// These functions correct it by an answer or a refusal.
import type { ContextWindow, PromptSize } from "../../../domain/conversation/tokens.ts";
import type { Overflow } from "../../../domain/protocols/refusals/overflow.ts";

/** English text is near 1, and a byte a token is 4. A ratio outside these says nothing of the tokenizer. */
const MIN_SCALE = 0.5;
const MAX_SCALE = 8;

/** Below this, a count is mostly the chat template's own text. */
const MIN_PROMPT_TOKENS = 128;

/** The size of prompt that moves the scale halfway. */
const HALF_WEIGHT_TOKENS = 400;

/** Too low a scale costs a refusal or a truncated prompt, and too high a one only some room. */
const MAX_WEIGHT = { up: 0.75, down: 0.3 };

/** Moves a scale toward what one count shows. With a `weight` of 1 it goes all the way. */
export const moveScale = (
  scale: number,
  prompt: PromptSize,
  tokens: number,
  weight: number,
): number => {
  const { estimate, text } = prompt;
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
