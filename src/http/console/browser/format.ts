import { parseJson, stringifyJson } from "../../../domain/json.ts";

export const formatCount = (count: number): string => Math.round(count).toLocaleString("en");

export const plural = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatDuration = (millis: number): string => {
  if (millis < 999.5) return `${Math.round(millis)} ms`;
  if (millis < 59_950) return `${(millis / 1000).toFixed(1)} s`;
  const seconds = Math.round(millis / 1000);
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
};

/** The time of day, with the date unless it is today's. */
export const formatTimestamp = (millis: number): string => {
  const date = new Date(millis);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString()
    : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
};

export const formatJson = (value: unknown): string => stringifyJson(value, { indent: 2 });

/** Indents arguments only if that changes nothing else, as it would if a key came twice. */
export const formatArguments = (text: string): string => {
  const value = parseJson(text);
  return stringifyJson(value) === text && text.length > 80 ? formatJson(value) : text;
};

export const percent = (part: number, whole: number): string =>
  `${Math.min(Math.max(part / (whole || 1), 0), 1) * 100}%`;

/** Once a tool has run, an error begins with a warning for clients that would retry. */
export const withoutRetryWarning = (message: string): string =>
  message.replace(/^Response \w+ failed after a tool had run\b.*? Cause: /, "");
