import { setImmediate } from "node:timers/promises";
import { Duration, Effect, type Exit, Fiber, FiberId } from "effect";

/** Notices when activity stops. Activity only writes a timestamp, so it can be frequent. */
export interface IdleTimer {
  /** Records activity. */
  readonly touch: () => void;
  /** The milliseconds until the span is over, if there is no more activity. */
  readonly left: () => number;
  /** Completes once there has been no activity for the whole span. */
  readonly elapsed: Effect.Effect<void>;
}

export const makeIdleTimer = (span: Duration.DurationInput): Effect.Effect<IdleTimer> =>
  Effect.clockWith((clock) =>
    Effect.sync(() => {
      const millis = Duration.toMillis(span);
      let last = clock.unsafeCurrentTimeMillis();
      const left = () => Math.max(last + millis - clock.unsafeCurrentTimeMillis(), 0);
      const elapsed: Effect.Effect<void> = Effect.suspend(() =>
        left() > 0 ? Effect.zipRight(Effect.sleep(left()), elapsed) : Effect.void
      );
      const touch = () => {
        last = clock.unsafeCurrentTimeMillis();
      };
      return { touch, left, elapsed };
    })
  );

/**
 * Gives a fiber's exit, or nothing if it is still running after `span`. It costs one more fiber,
 * where `Effect.timeoutOption` costs two, and then waits for the loser.
 */
export const awaitWithin = <A, E>(
  fiber: Fiber.RuntimeFiber<A, E>,
  span: Duration.DurationInput,
): Effect.Effect<Exit.Exit<A, E> | undefined> =>
  Effect.flatMap(
    Effect.fork(Effect.interruptible(Effect.sleep(span))),
    (timer) =>
      Effect.async((resume) => {
        const cutShort = () => timer.unsafeInterruptAsFork(FiberId.none);
        fiber.addObserver(cutShort);
        timer.addObserver(() => {
          const exit = fiber.unsafePoll();
          if (exit === null) fiber.removeObserver(cutShort);
          resume(Effect.succeed(exit ?? undefined));
        });
      }),
  );

/** Lets waiting I/O run. `Effect.yieldNow` would not: it resumes in a microtask. */
export const yieldToEventLoop: Effect.Effect<void> = Effect.promise(() => setImmediate());

/**
 * Runs an effect to its end from within a finalizer. It runs as a daemon, because an interruption
 * reaches a fiber's children even then, and a timeout or a race is made of children.
 */
export const runDetached = <R>(
  effect: Effect.Effect<unknown, never, R>,
): Effect.Effect<void, never, R> =>
  Effect.asVoid(Effect.flatMap(Effect.forkDaemon(effect), Fiber.await));
