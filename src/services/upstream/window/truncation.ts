// Some servers answer a prompt that is too long by dropping its start, and count only what they
// kept. These functions read such a count.
import type { PromptSize } from "../../../domain/conversation/tokens.ts";
import { CONTEXT_OVERFLOW, UpstreamError } from "../../../domain/errors.ts";
import type { Overflow } from "../../../domain/protocols/refusals/overflow.ts";
import { quote } from "../../../domain/text.ts";

/** The smallest window that a server loads a model with by default. */
export const SMALLEST_WINDOW = 2048;

/** No default window truncates a prompt to less. */
const MIN_TRUNCATED_TOKENS = SMALLEST_WINDOW / 2;

/** How far an estimate can be out with nothing amiss. */
const TOLERANCE = 0.75;

/** A fitted prompt takes no more of its window than this. */
const FULL_SHARE = 7 / 8;

/** A count below this share of the window is taken to leave out a cached prefix. */
const CACHED_SHARE = 1 / 4;

/** A prompt's estimated text, and the tokens that the server counted in it. */
export interface TokenCount {
  readonly text: number;
  readonly tokens: number;
}

export const isLowCount = ({ text, tokens }: TokenCount, scale: number): boolean =>
  text * scale > MIN_TRUNCATED_TOKENS && tokens < text * scale * TOLERANCE;

/** The count of a prompt that has lost only a short message, such as the question, is not low. */
export const fillsWindow = (tokens: number, window = Infinity): boolean =>
  tokens > window * FULL_SHARE;

/** Whether a prompt is so near the window that it may really have been over it. */
export const mayOverflow = ({ estimate }: PromptSize, scale: number, window = Infinity): boolean =>
  estimate * scale > window * TOLERANCE;

/** Whether a count is one that truncating the prompt to `window` could have left. */
export const showsTruncation = (
  prompt: PromptSize,
  tokens: number,
  scale: number,
  window: number,
): boolean => {
  const isSuspect = fillsWindow(tokens, window) || mayOverflow(prompt, scale, window);
  if (!isSuspect || tokens > window) return false;
  const { estimate, leastKept = 0 } = prompt;
  const leastShare = estimate * scale > window
    ? leastKept * TOLERANCE
    : Math.max(leastKept, CACHED_SHARE);
  const isCutShort = tokens >= window - 1 || tokens === window / 2 + 2;
  return isCutShort || (leastKept < 1 && tokens >= window * leastShare);
};

/**
 * The window that a low count points to. Text that compresses well counts low too, so the count
 * must be one that truncation leaves, or the same as for an `earlier` prompt of another size.
 */
export const inferWindow = (
  { text, tokens }: TokenCount,
  earlier?: TokenCount,
): number | undefined => {
  if (tokens <= MIN_TRUNCATED_TOKENS) return undefined;
  // Of one long message, Ollama keeps half a window and two tokens. Older releases keep a window.
  if (Number.isInteger(Math.log2(tokens - 2))) return (tokens - 2) * 2;
  const isUnchanged = earlier?.tokens === tokens && Math.abs(earlier.text - text) > text / 20;
  return isUnchanged || Number.isInteger(Math.log2(tokens)) ? tokens : undefined;
};

/** The smallest of the usual windows, which are powers of two, that holds so many tokens. */
export const usualWindow = (tokens: number): number =>
  Math.max(SMALLEST_WINDOW, 2 ** Math.ceil(Math.log2(tokens)));

/** Whether a low count is worth a second one: its prompt may be over a window that it is under. */
export const straddlesWindow = (
  { estimate }: PromptSize,
  tokens: number,
  scale: number,
  longestPrompt: number,
): boolean =>
  tokens > MIN_TRUNCATED_TOKENS && estimate * scale > usualWindow(Math.max(tokens, longestPrompt));

/** Whether a count is about the same as the highest before it, as if at a ceiling. */
export const hasStalled = (tokens: number, longestPrompt: number): boolean =>
  tokens > longestPrompt / 2 && tokens * FULL_SHARE < longestPrompt;

/** The largest usual window that could have truncated a prompt to `tokens`. */
export const windowThatLeft = (
  { estimate, leastKept = 0 }: PromptSize,
  tokens: number,
  scale: number,
): number =>
  Math.max(usualWindow(tokens), usualWindow(Math.min(estimate * scale, tokens / leastKept)) / 2);

/** The error that the server would have given, if it refused what does not fit. */
export const truncationError = (
  upstream: string,
  { window, isGuess }: Pick<Overflow, "window" | "isGuess">,
): UpstreamError =>
  new UpstreamError({
    status: 400,
    code: CONTEXT_OVERFLOW,
    message: "Your input exceeds the context window of this model. " +
      `Upstream ${quote(upstream)} would answer only a part of it.`,
    overflow: { window, promptAtLeast: window, isGuess, isSilent: true },
  });
