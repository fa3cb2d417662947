// How the ratio of real tokens to estimated ones follows what a server counts.
import type { PromptSize } from "../../../domain/conversation/tokens.ts";

/** Prose is near 1, and a byte a token is 4. A ratio outside these says nothing of the tokenizer. */
const MIN_SCALE = 0.6;
const MAX_SCALE = 8;

/** Below this, a count is mostly the chat template's own text. */
const SMALLEST_PROMPT = 128;

/** The size of prompt that moves the scale halfway. */
const HALFWAY = 400;

/** Too low a scale costs a refusal or a cut prompt, and too high a one only some room. */
const MAX_PULL = { up: 0.75, down: 0.3 };

const towards = (scale: number, { estimate, text }: PromptSize, tokens: number, pull: number) => {
  const ratio = tokens / estimate;
  const isTelling = text >= SMALLEST_PROMPT && ratio >= MIN_SCALE && ratio <= MAX_SCALE;
  // What images cost says little about the next prompt's text.
  return isTelling ? scale + (ratio - scale) * pull * Math.min(1, text / estimate) : scale;
};

/** The scale after a server has answered a prompt that it counted as `tokens`. */
export const calibrated = (scale: number, prompt: PromptSize, tokens: number): number => {
  const most = tokens > prompt.estimate * scale ? MAX_PULL.up : MAX_PULL.down;
  return towards(scale, prompt, tokens, Math.min(most, prompt.text / (prompt.text + HALFWAY)));
};

/** The scale after a server has refused a prompt of at least `tokens`. */
export const raised = (scale: number, prompt: PromptSize, tokens: number): number =>
  Math.max(scale, towards(scale, prompt, tokens, 1));
