// How the ratio of real tokens to estimated ones follows what a server counts.
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { Overflow } from "../../domain/protocols/overflow.ts";
import { quote } from "../../domain/text.ts";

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

// Ollama answers a prompt that is too long by dropping its start. Only the usage shows it.

/** How far an estimate can be out with nothing amiss. */
const TOLERANCE = 0.75;

/** No default window cuts a prompt to less. */
const SMALLEST_CUT = 1024;

/** A prompt's estimated text, and the tokens that the server counted in it. */
export interface Count {
  readonly text: number;
  readonly tokens: number;
}

export const fallsShort = ({ text, tokens }: Count, scale: number): boolean =>
  text * scale > SMALLEST_CUT && tokens < text * scale * TOLERANCE;

/** Whether a prompt is so near the window that it may really have been over it. */
export const mayOverflow = ({ estimate }: PromptSize, scale: number, window = Infinity): boolean =>
  estimate * scale > window * TOLERANCE;

/**
 * The window that a short count betrays. Text that compresses well falls short too, so the count
 * must be one that a cut leaves, or the same as for an `earlier` prompt of another size.
 */
export const windowBehind = ({ text, tokens }: Count, earlier?: Count): number | undefined => {
  if (tokens < SMALLEST_CUT) return undefined;
  // Ollama keeps half of the window and two tokens. Older releases keep the whole window.
  if (Number.isInteger(Math.log2(tokens - 2))) return (tokens - 2) * 2;
  const isStuck = earlier?.tokens === tokens && Math.abs(earlier.text - text) > text / 20;
  return isStuck || Number.isInteger(Math.log2(tokens)) ? tokens : undefined;
};

export const cutWarning = (upstream: string, model: string, count: Count, window: number): string =>
  `Upstream ${quote(upstream)} counted ${count.tokens} tokens in a prompt of about ` +
  `${Math.round(count.text)} for ${quote(model)}, so it has probably dropped a part. Prompts are ` +
  `now fitted to ${window} tokens. Load the model with a larger window (for Ollama, set ` +
  "OLLAMA_CONTEXT_LENGTH), and keep the upstream's contextWindow, if it has one, no larger.";

/** The share of a refused request to try next, when the server gives no usable size. */
const GUESS = 0.75;

/** A gauge under which a refused prompt and its output no longer fit. */
export const shrunk = (
  known: ContextWindow,
  { estimate }: PromptSize,
  output: number,
  { window: stated, prompt, promptAtLeast = 0, excess }: Overflow,
): Required<ContextWindow> => {
  // vLLM's lower bound is one token over, so a retry that trusted it would be refused again.
  const counted = prompt ?? promptAtLeast / GUESS;
  const scale = Math.max(known.scale, counted / Math.max(estimate, 1));
  const tokens = estimate * scale;
  const sent = Math.floor(tokens + output);
  const window = Math.min(known.window ?? Infinity, stated ?? Infinity);
  if (sent > window && stated !== undefined) return { window, scale };

  const guess = excess === undefined ? sent * GUESS : Math.max(tokens - excess, tokens / 4);
  return { window: Math.min(window, Math.floor(guess)), scale };
};
