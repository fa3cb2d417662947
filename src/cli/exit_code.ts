import { defaultTeardown, type Teardown } from "@effect/platform/Runtime";
import { Effect } from "effect";

/** 1 is not listed: a command exits with it by failing, when its flags or config are unusable. */
export const ExitCode = { ok: 0, failed: 2, unfinished: 3, interrupted: 130 } as const;
export type ExitCode = (typeof ExitCode)[keyof typeof ExitCode];

/** Exits with the code that the command returns, or with `interrupted` if a signal stops it. */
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
