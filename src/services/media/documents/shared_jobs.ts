import { Effect, Fiber, Runtime } from "effect";

/**
 * Lets callers with the same key wait for one run of a job. The job has a fiber of its own, and is
 * interrupted only when the last of its callers has left.
 */
export function makeSharedJobs<A>(): (key: string, job: Effect.Effect<A>) => Effect.Effect<A> {
  const running = new Map<string, { readonly fiber: Fiber.Fiber<A>; callers: number }>();
  return (key, job) =>
    Effect.acquireUseRelease(
      Effect.map(Effect.runtime(), (runtime) => {
        // In one step, so that no other caller comes between the look and the start.
        const run = running.get(key) ??
          { fiber: Runtime.runFork(runtime, Effect.interruptible(job)), callers: 0 };
        running.set(key, run);
        run.callers++;
        return run;
      }),
      ({ fiber }) => Effect.flatten(Fiber.await(fiber)),
      (run) =>
        Effect.suspend(() => {
          if (--run.callers > 0) return Effect.void;
          running.delete(key);
          return Fiber.interrupt(run.fiber);
        }),
    );
}
