import { Effect, Schedule } from "effect";

/**
 * Gives an effect that completes when the `npm start` that began this process has been stopped,
 * and otherwise never. npm passes a signal only to its shell, and some shells then die and leave
 * their child running.
 */
export const watchNpmStart: Effect.Effect<Effect.Effect<unknown>> = Effect.sync(() => {
  if (process.env.npm_lifecycle_event !== "start") return Effect.never;
  const shell = process.ppid;
  return Effect.repeat(Effect.sync(() => process.ppid), {
    while: (parent) => parent === shell,
    schedule: Schedule.spaced("250 millis"),
  });
});
