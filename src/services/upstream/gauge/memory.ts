import type { ContextWindow } from "../../../domain/conversation/tokens.ts";
import { type Expiring, unexpired } from "../remembered.ts";
import type { Count } from "../token_counts.ts";

/** What one tenant knows of one model. */
export interface Memory {
  /** The window that the server last published. */
  readonly published?: number;
  /** The window that an error stated, or a cut prompt showed. */
  readonly learnt?: Expiring<number>;
  readonly guessed?: Expiring<number>;
  readonly scale?: Expiring<number>;
  /** The most tokens that the server has counted in a prompt that it answered. */
  readonly longest?: number;
  readonly shortfall?: Count;
  readonly warned?: Expiring<true>;
}

const least = (...sizes: ReadonlyArray<number | undefined>) => {
  const known = sizes.filter((size) => size !== undefined);
  return known.length > 0 ? Math.min(...known) : undefined;
};

export interface Reading {
  readonly gauge: ContextWindow;
  /** The window without guesses, which come and go. */
  readonly firm: number | undefined;
}

export const reading = (
  { published, learnt, guessed, scale }: Memory,
  configured: number | undefined,
  now: number,
): Reading => {
  const firm = least(configured ?? published, unexpired(learnt, now));
  const window = least(firm, unexpired(guessed, now));
  return { firm, gauge: { window, scale: unexpired(scale, now) ?? 1 } };
};
