// The `sluice` command and its subcommands.
import { Args, Command, Options, ValidationError } from "@effect/cli";
import * as NodeContext from "@effect/platform-node/NodeContext";
import { Cause, Console, Effect, Layer, Record } from "effect";
import { ConfigError } from "../domain/errors.ts";
import { VERSION } from "../services/version.ts";
import type { Environment } from "./config/variables.ts";
import { withExitCode } from "./exit_code.ts";
import {
  type Flag,
  gatewayFlags,
  listeningFlags,
  loginFlags,
  modelCheckFlags,
  runFlags,
  serveFlags,
  usageFlags,
  type ValuesOf,
} from "./flags.ts";
import { checkFlags, type CommandSpec, helpFor } from "./help.ts";
import { logToStderr } from "./logging.ts";
import { sanitize } from "./sanitize.ts";
import { serve } from "./serve.ts";

const SERVE = {
  name: "serve",
  summary: "Serve the APIs over HTTP",
  flags: serveFlags,
  examples: [
    "sluice serve --demo",
    "sluice serve --upstream http://127.0.0.1:8000/v1",
    "sluice serve --upstream http://127.0.0.1:8000/v1 --config .vscode/mcp.json",
    "sluice serve --config sluice.yaml --watch",
  ],
} satisfies CommandSpec;

const CHECK = {
  name: "check",
  summary: "Try each upstream, model, MCP server and the store, and say what to mend",
  flags: { ...modelCheckFlags, ...gatewayFlags, ...listeningFlags },
  notes: "It asks up to ten models of each upstream for one small tool call.\n" +
    "It also says how much of each window the MCP tools take, and which are deferred.\n" +
    "Exits with 0 if all is well, 1 if the config cannot be used, and 2 if a part fails.\n" +
    "A model can fail only if --model names it.",
  examples: [
    "sluice check",
    "sluice check --upstream http://127.0.0.1:8000/v1",
    "sluice check --model qwen3",
  ],
} satisfies CommandSpec;

const RUN = {
  name: "run",
  operand: "[PROMPT]",
  summary: "Run one response in the terminal, with every configured MCP server",
  flags: runFlags,
  notes: "Without PROMPT, it is read from standard input.\n" +
    "Exits with 0 if the response completes, 1 if the flags or the config cannot be used,\n" +
    "2 if it fails, and 3 if it is cut short or needs an approval that nobody can give.",
  examples: [
    'sluice run --demo "Paint a sunset"',
    'sluice run --model qwen3 "Which files can you see?"',
    'echo "Say hello" | sluice run --json',
  ],
} satisfies CommandSpec;

const LOGIN = {
  name: "login",
  operand: "LABEL",
  summary: "Sign in to an MCP server with OAuth",
  flags: loginFlags,
  notes: "It prints a URL to open in a browser, and keeps the tokens in the store.\n" +
    "Give it the same config, store and seal keys as sluice serve, which needs no restart.\n" +
    "Exits with 0 once signed in, 1 if the flags or the config cannot be used, and 2 if it fails.",
  examples: ["sluice login tracker", "sluice login tracker --tenant ann"],
} satisfies CommandSpec;

const USAGE = {
  name: "usage",
  summary: "Show the tokens and tool calls of each tenant, by day and model",
  flags: usageFlags,
  notes:
    "It reads the store and changes nothing. Give it the same config or store as sluice serve.\n" +
    "Exits with 0, or with 1 if the flags, the config or the store cannot be used.",
  examples: ["sluice usage", "sluice usage --tenant ann --from 2026-03-01 --json"],
} satisfies CommandSpec;

const COMMANDS: ReadonlyArray<CommandSpec> = [SERVE, CHECK, RUN, LOGIN, USAGE];

const optionsOf = <Flags extends Record<string, Flag<unknown>>>(flags: Flags) => ({
  flags: Options.all(Record.map(flags, ({ option }) => option)) as Options.Options<ValuesOf<Flags>>,
});

// These are loaded when they are used, so that `serve` starts without them.
const loadCheck = Effect.promise(() => import("./check/mod.ts"));
const loadLogin = Effect.promise(() => import("./login/mod.ts"));
const loadRun = Effect.promise(() => import("./run/mod.ts"));
const loadUsage = Effect.promise(() => import("./usage.ts"));

const sluice = Command.make("sluice").pipe(Command.withSubcommands([
  Command.make(SERVE.name, optionsOf(SERVE.flags), ({ flags }) => serve(flags)),
  Command.make(
    CHECK.name,
    optionsOf(CHECK.flags),
    ({ flags }) => withExitCode(Effect.flatMap(loadCheck, ({ check }) => check(flags))),
  ),
  Command.make(
    RUN.name,
    { ...optionsOf(RUN.flags), words: Args.repeated(Args.text({ name: "prompt" })) },
    ({ flags, words }) => withExitCode(Effect.flatMap(loadRun, ({ run }) => run(flags, words))),
  ),
  Command.make(
    LOGIN.name,
    { ...optionsOf(LOGIN.flags), label: Args.text({ name: "label" }) },
    ({ flags, label }) =>
      withExitCode(Effect.flatMap(loadLogin, ({ login }) => login(flags, label))),
  ),
  Command.make(
    USAGE.name,
    optionsOf(USAGE.flags),
    ({ flags }) => withExitCode(Effect.flatMap(loadUsage, ({ usage }) => usage(flags))),
  ),
]));

/** Runs `sluice` with the given arguments. It prints its errors, and never ends the process. */
export const program = (
  args: ReadonlyArray<string>,
): Effect.Effect<void, ConfigError | ValidationError.ValidationError> =>
  dispatch(args).pipe(
    Effect.tapError((error) =>
      Console.error(
        // The argument parser has printed its own error.
        ValidationError.isValidationError(error)
          ? "See sluice --help."
          : `sluice: ${sanitize(error.message)}`,
      )
    ),
    Effect.tapDefect((cause) => Console.error(sanitize(Cause.pretty(cause)))),
    Effect.provide(Layer.merge(NodeContext.layer, logToStderr)),
  );

const dispatch = Effect.fnUntraced(function* (args: ReadonlyArray<string>) {
  const help = helpFor(args, COMMANDS);
  if (help !== undefined) return yield* Console.log(help);
  const message = checkFlags(args, COMMANDS) ?? flagKeptByNpm(process.env);
  if (message !== undefined) return yield* new ConfigError({ message });
  // The parser expects a whole `argv`, whose first two words name the program.
  const argv = [...process.argv.slice(0, 2), ...args];
  yield* Command.run(sluice, { name: "Sluice", version: VERSION })(argv);
});

/** Without `--`, npm takes a flag as its own config. It shows up as `npm_config_NAME`. */
const flagKeptByNpm = (env: Environment): string | undefined => {
  if (env.npm_lifecycle_event !== "start") return undefined;
  const flag = ["upstream", "config", "port"].find((name) => env[`npm_config_${name}`]);
  return flag && `npm kept --${flag} for itself. Put -- before it: npm start -- --${flag} ...`;
};
