import { abbreviate, counted } from "../../domain/text.ts";
import { inert, onOneLine } from "../sanitize.ts";
import { paint } from "../screen.ts";

/** What came of trying one part. */
export interface Finding {
  /** With `warn` it works, though perhaps not as was meant. */
  readonly verdict: "ok" | "warn" | "fail";
  readonly seen: string;
  /** What to change. */
  readonly mend?: string;
}

export const ok = (seen: string): Finding => ({ verdict: "ok", seen });

export const warn = (seen: string, mend: string): Finding => ({ verdict: "warn", seen, mend });

export const fail = (seen: string, mend: string): Finding => ({ verdict: "fail", seen, mend });

/** Such as "2 tools: read, write". */
export const listing = (names: ReadonlyArray<string>, noun: string): string =>
  `${counted(names.length, noun)}${names.length > 0 ? ": " : ""}${
    abbreviate(names.join(", "), 100)
  }`;

const COLOURS = { ok: "green", warn: "yellow", fail: "red" } as const;

export const formatFinding = (key: string, { verdict, seen, mend }: Finding): string => {
  const [first = "", ...rest] = inert(seen.replaceAll("\r", "")).split("\n");
  const mends = mend?.split("\n").map((line) => `→ ${inert(line)}`) ?? [];
  const mark = paint(process.stdout, COLOURS[verdict], verdict.padEnd(4));
  return `${[`${mark}  ${onOneLine(key)}: ${first}`, ...rest, ...mends].join("\n      ")}\n`;
};
