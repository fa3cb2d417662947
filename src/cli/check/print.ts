// A check's result as lines for a terminal.
import type { CheckResult } from "../../pipeline/check/result.ts";
import { sanitize, sanitizeOneLine } from "../sanitize.ts";
import { colorize } from "../screen.ts";

const COLORS = { ok: "green", warn: "yellow", fail: "red", skip: "gray" } as const;

export const formatResult = (key: string, result: CheckResult): string => {
  const { status, message, advice, details = [] } = result;
  const [first = "", ...rest] = sanitize(message.replaceAll("\r", "")).split("\n");
  const adviceLines = advice?.split("\n").map((line) => `→ ${sanitize(line)}`) ?? [];
  const mark = colorize(process.stdout, COLORS[status], status.padEnd(4));
  const lines = [`${mark}  ${sanitizeOneLine(key)}: ${first}`, ...rest, ...adviceLines];
  return `${lines.join("\n      ")}\n${details.map((line) => formatResult(...line)).join("")}`;
};

/** A part whose details failed is mended by mending them, so it is not counted as well. */
export const countFailures = ({ status, details = [] }: CheckResult): number =>
  details.filter(([, detail]) => detail.status === "fail").length || Number(status === "fail");
