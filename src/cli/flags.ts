// The flags, the text of `--help`, and the error for an unknown flag. @effect/cli's own help gives
// each flag seven lines, and writes escape codes into a pipe.
import { Options } from "@effect/cli";
import { Option } from "effect";
import { didYouMean } from "../domain/config/suggest.ts";
import { APIS } from "../domain/protocols/mod.ts";
import { quote } from "../domain/text.ts";

/** A flag, with what its line of `--help` says. */
export interface Flag<A> {
  readonly option: Options.Options<A>;
  readonly usage: string;
  readonly description: string;
}

export type ValuesOf<Flags> = {
  readonly [Name in keyof Flags]: Flags[Name] extends Flag<infer A> ? A : never;
};

const textFlag = (name: string, value: string, description: string): Flag<string | undefined> => ({
  option: Options.text(name).pipe(Options.optional, Options.map(Option.getOrUndefined)),
  usage: `--${name} ${value}`,
  description,
});

const booleanFlag = (name: string, description: string): Flag<boolean> => ({
  option: Options.boolean(name),
  usage: `--${name}`,
  description,
});

// Flags that set configuration are read as text, since the config's schema validates them.

/** What every command needs to build a gateway. */
export const gatewayFlags = {
  config: textFlag("config", "FILE", "The config file, or an editor's MCP file (sluice.yaml)"),
  upstream: textFlag("upstream", "URL", "The model server, such as http://127.0.0.1:8000/v1"),
  api: textFlag("api", APIS.join("|"), "The API that the model server speaks (chat)"),
  store: textFlag("store", "URL", "sqlite:PATH, postgres://... or memory (a SQLite file)"),
  demo: booleanFlag("demo", "Use a scripted model if no upstream is configured"),
};

export const listeningFlags = {
  host: textFlag("host", "HOST", "The address to listen on (127.0.0.1)"),
  port: textFlag("port", "N", "The port to listen on, or 0 for a free one (4100)"),
  allowNet: textFlag(
    "allow-net",
    "HOST[:PORT],...",
    "Private hosts that a server_url or OAuth metadata may name",
  ),
  noAuth: booleanFlag("no-auth", "Listen beyond loopback even though no apiKeys are set"),
};

export type ConfigFlags = Partial<ValuesOf<typeof gatewayFlags & typeof listeningFlags>>;

export const serveFlags = {
  ...gatewayFlags,
  ...listeningFlags,
  watch: booleanFlag("watch", "Apply the config file whenever it changes, with no restart"),
};

export type ServeFlags = ValuesOf<typeof serveFlags>;

export const modelCheckFlags = {
  model: textFlag("model", "NAME,...", "The models that must call a tool. * stands for any text"),
  noModels: booleanFlag("no-models", "Ask no model for a tool call"),
};

export type CheckFlags = ConfigFlags & ValuesOf<typeof modelCheckFlags>;

export const runFlags = {
  model: textFlag("model", "NAME", "The model to ask (the only one, if there is just one)"),
  json: booleanFlag("json", "Print the response object in place of its text"),
  yes: booleanFlag("yes", "Approve every tool call without asking"),
  tenant: textFlag("tenant", "NAME", "The tenant whose models and tools to use (default)"),
  ...gatewayFlags,
};

export type RunFlags = ValuesOf<typeof runFlags>;

export const loginFlags = {
  tenant: textFlag("tenant", "NAME", "The tenant that the sign-in is for (every tenant)"),
  timeout: textFlag("timeout", "TIME", "How long to wait for the browser (5 minutes)"),
  config: gatewayFlags.config,
  store: gatewayFlags.store,
  allowNet: listeningFlags.allowNet,
};

export type LoginFlags = ValuesOf<typeof loginFlags>;

export const usageFlags = {
  from: textFlag("from", "DATE", "The first day, such as 2026-03-01 (29 days before the last)"),
  to: textFlag("to", "DATE", "The last day (today, in UTC)"),
  tenant: textFlag("tenant", "NAME", "The tenant to show (every tenant)"),
  json: booleanFlag("json", "Print JSON in place of a table"),
  config: gatewayFlags.config,
  store: gatewayFlags.store,
};

export type UsageFlags = ValuesOf<typeof usageFlags>;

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
