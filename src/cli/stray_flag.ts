import { nearest } from "../domain/config/decode.ts";
import { quote } from "../domain/text.ts";
import type { Manual } from "./help.ts";

/** What is shaped like a flag, and its name. The value may be a secret. */
const FLAG = /^(--?[a-z][\w-]*)(?:=\S*)?$/i;

export const flagIn = (word: string): string | undefined => FLAG.exec(word)?.[1];

/**
 * Says what is wrong with the first flag that the command's help does not list. The parser would
 * take it for a word of the prompt, or for one of its own, such as `--wizard`.
 */
export const strayFlag = (
  args: ReadonlyArray<string>,
  manuals: ReadonlyArray<Manual>,
): string | undefined => {
  const manual = manuals.find(({ name }) => name === args[0]);
  const known = Object.values(manual?.flags ?? {}).map(({ usage }) => usage.replace(/ .*/, ""));
  const stray = args.flatMap((word) => flagIn(word) ?? [])
    .find((flag) => flag !== "--version" && !known.includes(flag));
  if (stray === undefined) return undefined;
  return manual
    ? `${quote(stray)} is not a flag of ${manual.name}. Did you mean ${
      quote(nearest(stray, known))
    }? See sluice ${manual.name} --help.`
    : `${quote(stray)} needs a command before it. See sluice --help.`;
};
