// The text of `--help`, and the error for a flag that it does not list. @effect/cli's own help gives
// each flag seven lines, and writes escape codes into a pipe.
import { didYouMean } from "../domain/config/suggest.ts";
import { quote } from "../domain/text.ts";
import type { Flag } from "./flags.ts";

const FLAG = /^(--?[a-z][\w-]*)(?:=\S*)?$/i;

/** The flag's name if `word` looks like a flag. The value is left out, since it may be a secret. */
export const flagNameOf = (word: string): string | undefined => FLAG.exec(word)?.[1];

/** What `--help` says of a command. */
export interface CommandSpec {
  readonly name: string;
  readonly operand?: string;
  readonly summary: string;
  readonly flags: Readonly<Record<string, Flag<unknown>>>;
  readonly notes?: string;
  readonly examples: ReadonlyArray<string>;
}

/** The help that the arguments ask for, if they do. */
export const helpFor = (
  args: ReadonlyArray<string>,
  commands: ReadonlyArray<CommandSpec>,
): string | undefined => {
  const [first = "help", second] = args;
  const flags = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  if (first !== "help" && !flags.includes("--help") && !flags.includes("-h")) return undefined;
  const command = commands.find(({ name }) => name === (first === "help" ? second : first));
  return (command ? commandHelp(command) : overview(commands)).join("\n\n");
};

const OWN_FLAGS = [
  ["-h, --help", "Show this, or after a command its flags"],
  ["--version", "Show the version"],
] as const;

const overview = (commands: ReadonlyArray<CommandSpec>) => [
  "Sluice serves OpenAI's and Anthropic's APIs in front of any model server, and runs MCP tools.",
  "Usage: sluice COMMAND [FLAGS]",
  block("Commands", columns(commands.map(({ name, summary }) => [name, summary]))),
  block("Flags", columns(OWN_FLAGS)),
  block("Examples", commands.flatMap(({ examples }) => examples.slice(0, 2))),
];

const commandHelp = ({ name, operand = "", summary, flags, notes, examples }: CommandSpec) => [
  `${summary}.`,
  `Usage: sluice ${name} [FLAGS] ${operand}`.trim(),
  block(
    "Flags (and their defaults)",
    columns(Object.values(flags).map(({ usage, description }) => [usage, description])),
  ),
  ...notes === undefined ? [] : [notes],
  block("Examples", examples),
];

const block = (title: string, lines: ReadonlyArray<string>) => [`${title}:`, ...lines].join("\n  ");

const columns = (rows: ReadonlyArray<readonly [string, string]>) => {
  const width = Math.max(...rows.map(([left]) => left.length));
  return rows.map(([left, right]) => `${left.padEnd(width)}  ${right}`);
};

/**
 * Says what is wrong with the first flag that the command's help does not list. The parser would
 * take it for a word of the prompt, or for one of its own, such as `--wizard`.
 */
export const checkFlags = (
  args: ReadonlyArray<string>,
  commands: ReadonlyArray<CommandSpec>,
): string | undefined => {
  const command = commands.find(({ name }) => name === args[0]);
  const known = Object.values(command?.flags ?? {}).map(({ usage }) => usage.replace(/ .*/, ""));
  const unknown = args.flatMap((word) => flagNameOf(word) ?? [])
    .find((flag) => flag !== "--version" && !known.includes(flag));
  if (unknown === undefined) return undefined;
  if (!command) return `${quote(unknown)} needs a command before it. See sluice --help.`;
  return `${quote(unknown)} is not a flag of ${command.name}.` +
    `${didYouMean(unknown, known)} See sluice ${command.name} --help.`;
};
