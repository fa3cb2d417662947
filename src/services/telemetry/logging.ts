import { Context, Effect, FiberRef, HashSet, Logger, LogLevel, Record, type Scope } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { escapeName } from "../../domain/text.ts";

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

/**
 * Applies a `logLevel` that may change, until the scope closes. The loggers filter, because a fiber
 * keeps the minimum level that it was forked with.
 */
export const followLogLevel = (
  level: () => NonNullable<Settings["logLevel"]>,
): Effect.Effect<void, never, Scope.Scope> => {
  const isShown = (entry: LogLevel.LogLevel) => LogLevel.greaterThanEqual(entry, LEVELS[level()]);
  return Effect.zipRight(
    Effect.locallyScoped(FiberRef.currentMinimumLogLevel, LogLevel.Debug),
    Effect.locallyScopedWith(FiberRef.currentLoggers, HashSet.map(Logger.filterLogLevel(isShown))),
  );
};

export type LogFields = Readonly<Record<string, string | number | undefined>>;

/** Clients and servers choose some of these values, and Effect's own logger escapes no line break. */
const onOneLine = (fields: LogFields): LogFields =>
  Record.map(
    fields,
    (value) => typeof value === "string" ? value.replace(/[\r\n]/g, escapeName) : value,
  );

/** Collects fields for the log line of the HTTP request that is being served, if there is one. */
export class RequestLog extends Context.Reference<RequestLog>()("sluice/RequestLog", {
  defaultValue: (): (fields: LogFields) => void => () => undefined,
}) {}

export const addToRequestLog = (fields: LogFields): Effect.Effect<void> =>
  Effect.map(RequestLog, (add) => add(onOneLine(fields)));

/**
 * The level of the lines that go with a request's own, such as those of its tool calls. A program
 * that calls `Gateway` itself gets no line for a request, and so by default sees none of these.
 */
export class AuditLevel extends Context.Reference<AuditLevel>()("sluice/AuditLevel", {
  defaultValue: (): LogLevel.LogLevel => LogLevel.Debug,
}) {}

export const logForAudit = (message: string, fields: LogFields): Effect.Effect<void> =>
  Effect.flatMap(
    AuditLevel,
    (level) => Effect.annotateLogs(Effect.logWithLevel(level, message), onOneLine(fields)),
  );
