import { defaultTeardown, type Teardown } from "@effect/platform/Runtime";
import { Effect } from "effect";

/** 1 is for flags or a config that cannot be used, which any command reports by failing. */
export const ExitCode = { ok: 0, failed: 2, unfinished: 3, interrupted: 130 } as const;
export type ExitCode = (typeof ExitCode)[keyof typeof ExitCode];

/** For a command that ends by itself. One that a signal stops must not pass for a success. */
export const withExitCode = <E, R>(
  command: Effect.Effect<ExitCode, E, R>,
): Effect.Effect<void, E, R> =>
  command.pipe(Effect.flatMap(exitWith), Effect.onInterrupt(() => exitWith(ExitCode.interrupted)));

const exitWith = (code: ExitCode) =>
  Effect.sync(() => {
    process.exitCode = code;
  });

/** Gives the process 1 if its command failed, and otherwise the code that the command chose. */
export const teardown: Teardown = (exit, end) =>
  defaultTeardown(exit, (code) => end(code || Number(process.exitCode ?? 0)));
