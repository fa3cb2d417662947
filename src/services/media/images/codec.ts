import { Effect } from "effect";
import type { SharpConstructor } from "sharp";
import { ImageRefused, ImageSkipped } from "./errors.ts";

/** Imports a decoder. The cause of a failure is for the operator, so it is logged and no more. */
export const importCodec = <A>(
  name: string,
  load: () => Promise<A>,
): Effect.Effect<A, ImageSkipped> =>
  Effect.tryPromise(load).pipe(
    Effect.tapError(({ cause }) => Effect.logError(`Could not load ${name}`, cause)),
    Effect.mapError(() => new ImageSkipped({ reason: `the image library ${name} failed to load` })),
  );

export const importSharp: Effect.Effect<SharpConstructor, ImageSkipped> = importCodec(
  "sharp",
  async () => (await import("sharp")).default,
);

/**
 * Waits for one sharp job. A job cannot be cancelled, so the wait cannot be interrupted either.
 * sharp mixes up the error texts of concurrent jobs, so the caller supplies the reason.
 */
export const sharpJob = <A>(
  start: () => Promise<A>,
  reason: string,
): Effect.Effect<A, ImageRefused> =>
  Effect.uninterruptible(
    Effect.tryPromise({ try: start, catch: () => new ImageRefused({ reason }) }),
  );
