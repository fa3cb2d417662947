// Timers and fiber operations that Effect lacks, or whose Effect versions cost too much here.
import { setImmediate } from "node:timers/promises";
import { Duration, Effect, type Exit, Fiber, FiberId } from "effect";
import type { Sliced } from "../domain/slices.ts";

/** Detects a pause in activity. `touch` only writes a timestamp, so it is cheap to call often. */
export interface IdleTimer {
  /** Records activity. */
  readonly touch: () => void;
  /** Returns the milliseconds until the timeout, if there is no more activity. */
  readonly left: () => number;
  /** Completes once there has been no activity for the whole timeout. */
  readonly elapsed: Effect.Effect<void>;
}

export const makeIdleTimer = (timeout: Duration.DurationInput): Effect.Effect<IdleTimer> =>
  Effect.clockWith((clock) =>
    Effect.sync(() => {
      const millis = Duration.toMillis(timeout);
      let lastActivity = clock.unsafeCurrentTimeMillis();
      const left = () => Math.max(lastActivity + millis - clock.unsafeCurrentTimeMillis(), 0);
      const elapsed: Effect.Effect<void> = Effect.suspend(() =>
        left() > 0 ? Effect.zipRight(Effect.sleep(left()), elapsed) : Effect.void
      );
      const touch = () => {
        lastActivity = clock.unsafeCurrentTimeMillis();
      };
      return { touch, left, elapsed };
    })
  );

/**
 * Returns a fiber's exit, or `undefined` if it is still running after `timeout`. This forks one
 * fiber, whereas `Effect.timeoutOption` forks two and then waits for the loser of their race.
 */
export const awaitWithin = <A, E>(
  fiber: Fiber.RuntimeFiber<A, E>,
  timeout: Duration.DurationInput,
): Effect.Effect<Exit.Exit<A, E> | undefined> =>
  Effect.flatMap(
    Effect.fork(Effect.interruptible(Effect.sleep(timeout))),
    (timer) =>
      Effect.async((resume) => {
        const cancelTimer = () => timer.unsafeInterruptAsFork(FiberId.none);
        fiber.addObserver(cancelTimer);
        timer.addObserver(() => {
          const exit = fiber.unsafePoll();
          if (exit === null) fiber.removeObserver(cancelTimer);
          resume(Effect.succeed(exit ?? undefined));
        });
      }),
  );

/** Lets pending I/O run. `Effect.yieldNow` does not, because it resumes in a microtask. */
export const yieldToEventLoop: Effect.Effect<void> = Effect.promise(() => setImmediate());

/**
 * Lets other streams run between two passes over many bytes. It yields twice, because from a
 * socket's callback the first yield ends before Node looks at the other sockets.
 */
export const yieldIfLarge = (size: number): Effect.Effect<void> =>
  size > 2 ** 20 ? Effect.zipRight(yieldToEventLoop, yieldToEventLoop) : Effect.void;

/** Runs synchronous work one slice at a time, and yields to the event loop between slices. */
export const runCooperatively = Effect.fnUntraced(
  function* <A>(start: () => Sliced<A>): Effect.fn.Return<A> {
    const work = start();
    for (;;) {
      const slice = work.next();
      if (slice.done) return slice.value;
      yield* yieldToEventLoop;
    }
  },
);

/**
 * Runs an effect to completion inside a finalizer. It uses a daemon fiber, because even there an
 * interruption reaches a fiber's children, and timeouts and races fork children.
 */
export const runDetached = <R>(
  effect: Effect.Effect<unknown, never, R>,
): Effect.Effect<void, never, R> =>
  Effect.asVoid(Effect.flatMap(Effect.forkDaemon(effect), Fiber.await));
