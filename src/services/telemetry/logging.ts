import { Context, Effect, Logger, LogLevel } from "effect";
import type { Settings } from "../../domain/config/schema.ts";

const LEVELS = {
  debug: LogLevel.Debug,
  info: LogLevel.Info,
  warn: LogLevel.Warning,
  error: LogLevel.Error,
};

/** Applies the config's `logLevel` to an effect. */
export const withLogLevel = (
  level: NonNullable<Settings["logLevel"]>,
): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R> =>
  Logger.withMinimumLogLevel(LEVELS[level]);

export type LogFields = Readonly<Record<string, string | number | undefined>>;

/** Collects fields for the log line of the HTTP request that is being served, if there is one. */
export class RequestLog extends Context.Reference<RequestLog>()("sluice/RequestLog", {
  defaultValue: (): (fields: LogFields) => void => () => undefined,
}) {}

export const addToRequestLog = (fields: LogFields): Effect.Effect<void> =>
  Effect.map(RequestLog, (add) => add(fields));
