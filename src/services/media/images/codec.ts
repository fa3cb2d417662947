// Loads the image libraries, and runs their work without blocking the event loop.
import { Data, Effect } from "effect";
import type { SharpConstructor } from "sharp";

/** The image itself is at fault and would be refused again, so the outcome can be cached. */
export class ImageRefused extends Data.TaggedError("ImageRefused")<{ readonly reason: string }> {}

/** Something other than the image is at fault, so the outcome must not be cached. */
export class ImageSkipped extends Data.TaggedError("ImageSkipped")<{ readonly reason: string }> {}

export const refuse = (reason: string): Effect.Effect<never, ImageRefused> =>
  Effect.fail(new ImageRefused({ reason }));

/** Imports an image library. The cause of a failure goes to the log, and not to the model. */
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
 * sharp mixes up the error messages of concurrent jobs, so the caller supplies the reason.
 */
export function sharpJob<A>(run: () => Promise<A>, reason: string): Effect.Effect<A, ImageRefused> {
  const job = Effect.tryPromise({ try: run, catch: () => new ImageRefused({ reason }) });
  return Effect.uninterruptible(job);
}
