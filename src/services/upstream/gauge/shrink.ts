import type { ContextWindow, PromptSize } from "../../../domain/conversation/tokens.ts";
import type { Overflow } from "../../../domain/protocols/overflow.ts";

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
