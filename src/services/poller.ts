import { type Duration, Effect, type Scope } from "effect";

interface PollerOptions {
  readonly every: Duration.DurationInput;
  readonly isNeeded: () => boolean;
  readonly poll: Effect.Effect<unknown>;
}

/**
 * Polls in one fiber, for as long as that is needed, so that an idle gateway has no timer running.
 * It gives a function that starts the polling again.
 */
export const makePoller = Effect.fnUntraced(function* (
  { every, isNeeded, poll }: PollerOptions,
): Effect.fn.Return<() => void, never, Scope.Scope> {
  const needed = yield* Effect.makeLatch();
  const pollOrPause = Effect.suspend(() => {
    if (isNeeded()) return poll;
    needed.unsafeClose();
    return Effect.void;
  });
  yield* needed.whenOpen(Effect.delay(pollOrPause, every)).pipe(
    // A store of an embedder's own may throw, and everyone depends on this fiber.
    Effect.catchAllDefect((defect) => Effect.logError("Polling the store crashed.", defect)),
    Effect.forever,
    Effect.interruptible,
    Effect.forkScoped,
  );
  return () => needed.unsafeOpen();
});
