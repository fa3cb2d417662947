import { styleText } from "node:util";
import { Cause, Effect, FiberRef, HashMap, HashSet, Logger } from "effect";
import { describeCause } from "../domain/text.ts";
import { indented } from "./sanitize.ts";

const entries = Logger.make(({ date, logLevel, message, annotations, cause }) => ({
  date,
  level: logLevel.label.toLowerCase(),
  message: [message].flat().map(describeCause).join(" "),
  fields: HashMap.toEntries(annotations).sort(([a], [b]) => a.localeCompare(b)),
  cause: Cause.isEmpty(cause) ? undefined : Cause.pretty(cause),
}));

/** One JSON object to a line. */
export const jsonFormat: Logger.Logger<unknown, string> = Logger.map(
  entries,
  ({ date, level, message, fields, cause }) =>
    JSON.stringify({ time: date, level, message, ...Object.fromEntries(fields), cause }),
);

const COLOURS: Readonly<Record<string, "yellow" | "red">> = { warn: "yellow", error: "red" };

/** For a person to read. Effect's own pretty logger gives each field a line. */
export const terminalFormat = (colours: boolean): Logger.Logger<unknown, string> =>
  Logger.map(entries, ({ date, level, message, fields, cause }) => {
    const paint = (colour: "yellow" | "red" | "gray" | undefined, text: string) =>
      colours && colour && text ? styleText(colour, text) : text;
    return [
      paint("gray", date.toTimeString().slice(0, 8)),
      paint(COLOURS[level], level.toUpperCase().padEnd(5)),
      indented(message),
      paint("gray", indented(fields.map(([name, value]) => `${name}=${String(value)}`).join(" "))),
      indented(cause === undefined ? "" : `\n${cause}`),
    ].filter(Boolean).join(" ");
  });

/** Hands each entry's message to `take`, in place of the process's own log. */
export const divertLogs = (
  take: (message: string) => void,
): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R> => {
  const logger: Logger.Logger<unknown, unknown> = Logger.map(
    entries,
    ({ message, cause }) => take(cause === undefined ? message : `${message}\n${cause}`),
  );
  return Effect.locally(FiberRef.currentLoggers, HashSet.make(logger));
};
