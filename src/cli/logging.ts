import { styleText } from "node:util";
import { Cause, HashMap, Logger } from "effect";
import { describeCause } from "../domain/text.ts";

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

/** Other people's text must not drive the terminal, or pass for an entry of its own. */
const inert = (text: string) =>
  text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD").replaceAll("\n", "\n    ");

/** For a person to read. Effect's own pretty logger gives each field a line. */
export const terminalFormat = (colours: boolean): Logger.Logger<unknown, string> =>
  Logger.map(entries, ({ date, level, message, fields, cause }) => {
    const paint = (colour: "yellow" | "red" | "gray" | undefined, text: string) =>
      colours && colour && text ? styleText(colour, text) : text;
    return [
      paint("gray", date.toTimeString().slice(0, 8)),
      paint(COLOURS[level], level.toUpperCase().padEnd(5)),
      inert(message),
      paint("gray", inert(fields.map(([name, value]) => `${name}=${String(value)}`).join(" "))),
      inert(cause === undefined ? "" : `\n${cause}`),
    ].filter(Boolean).join(" ");
  });
