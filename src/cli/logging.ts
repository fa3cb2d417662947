import { styleText } from "node:util";
import { Cause, Effect, FiberRef, HashMap, HashSet, Layer, Logger } from "effect";
import { describeCause } from "../domain/text.ts";
import { sanitizeIndented } from "./sanitize.ts";

const entries = Logger.make(({ date, logLevel, message, annotations, cause }) => ({
  date,
  level: logLevel.label.toLowerCase(),
  message: [message].flat().map(describeCause).join(" "),
  fields: HashMap.toEntries(annotations).sort(([a], [b]) => a.localeCompare(b)),
  cause: Cause.isEmpty(cause) ? undefined : Cause.pretty(cause),
}));

/** One JSON object per line. */
const jsonFormat: Logger.Logger<unknown, string> = Logger.map(
  entries,
  ({ date, level, message, fields, cause }) =>
    JSON.stringify({ time: date, level, message, ...Object.fromEntries(fields), cause }),
);

const COLORS: Readonly<Record<string, "yellow" | "red">> = { warn: "yellow", error: "red" };

/** A name from a client or a server must not be able to pass for more fields. */
const asField = (value: string): string => /[\s"]/.test(value) ? JSON.stringify(value) : value;

/** For a person to read. Effect's own pretty logger gives each field a line. */
export const terminalFormat = (colors: boolean): Logger.Logger<unknown, string> =>
  Logger.map(entries, ({ date, level, message, fields, cause }) => {
    const colorize = (color: "yellow" | "red" | "gray" | undefined, text: string) =>
      colors && color && text ? styleText(color, text) : text;
    const pairs = fields.map(([name, value]) => `${name}=${asField(String(value))}`).join(" ");
    return [
      colorize("gray", date.toTimeString().slice(0, 8)),
      colorize(COLORS[level], level.toUpperCase().padEnd(5)),
      sanitizeIndented(message),
      colorize("gray", sanitizeIndented(pairs)),
      sanitizeIndented(cause === undefined ? "" : `\n${cause}`),
    ].filter(Boolean).join(" ");
  });

/** Passes each log message to `onMessage`, instead of logging it. */
export const redirectLogs = (
  onMessage: (message: string) => void,
): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R> => {
  const logger: Logger.Logger<unknown, unknown> = Logger.map(
    entries,
    ({ message, cause }) => onMessage(cause === undefined ? message : `${message}\n${cause}`),
  );
  return Effect.locally(FiberRef.currentLoggers, HashSet.make(logger));
};

/** Logs go to standard error, so that standard output holds only a command's own output. */
export const logToStderr: Layer.Layer<never> = Logger.replace(
  Logger.defaultLogger,
  Logger.withConsoleError(
    process.stderr.isTTY ? terminalFormat(process.stderr.hasColors()) : jsonFormat,
  ),
);
