import { Effect, Fiber } from "effect";

/**
 * Runs an effect to its end from within a finalizer. It runs as a daemon, because an interruption
 * reaches a fiber's children even then, and a timeout or a race is made of children.
 */
export const runDetached = <R>(
  effect: Effect.Effect<unknown, never, R>,
): Effect.Effect<void, never, R> =>
  Effect.asVoid(Effect.flatMap(Effect.forkDaemon(effect), Fiber.await));
