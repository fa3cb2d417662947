import { type Effect, Logger, LogLevel } from "effect";
import type { Settings } from "../../domain/config/schema.ts";

const LEVELS = {
  debug: LogLevel.Debug,
  info: LogLevel.Info,
  warn: LogLevel.Warning,
  error: LogLevel.Error,
};

export const withLogLevel = (
  level: NonNullable<Settings["logLevel"]>,
): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R> =>
  Logger.withMinimumLogLevel(LEVELS[level]);
