import { Effect, Ref } from "effect";
import { ImageSkipped } from "./errors.ts";

const PIXELS_PER_RESULT = 256_000_000;

/** Pays for one decode, or fails and takes nothing, so that a smaller image may still follow. */
export type Charge = (pixels: number) => Effect.Effect<void, ImageSkipped>;

/** Opens the decode allowance that the images of one tool result share. */
export const makeAllowance: Effect.Effect<Charge> = Effect.map(
  Ref.make(PIXELS_PER_RESULT),
  (remaining) => (pixels) =>
    Ref.modify(remaining, (left) => pixels <= left ? [true, left - pixels] : [false, left]).pipe(
      Effect.filterOrFail((paid) => paid, () =>
        new ImageSkipped({
          reason: `the result's images exceed ${PIXELS_PER_RESULT / 1e6} million pixels in all`,
        })),
      Effect.asVoid,
    ),
);
