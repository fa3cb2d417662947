import { setImmediate } from "node:timers/promises";
import { Effect } from "effect";

/** Lets waiting I/O run. `Effect.yieldNow` would not: it resumes in a microtask. */
export const yieldToEventLoop: Effect.Effect<void> = Effect.promise(() => setImmediate());
