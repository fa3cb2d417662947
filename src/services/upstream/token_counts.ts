// Ollama answers a prompt that is too long by dropping its start. Only the usage shows it.
import type { PromptSize } from "../../domain/conversation/tokens.ts";
import { quote } from "../../domain/text.ts";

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
