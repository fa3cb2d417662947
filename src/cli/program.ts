import { Command, ValidationError } from "@effect/cli";
import * as NodeContext from "@effect/platform-node/NodeContext";
import { Cause, Console, Effect, Layer, Logger } from "effect";
import { ConfigError } from "../domain/errors.ts";
import { VERSION } from "../services/version.ts";
import { MANUALS, sluice } from "./commands.ts";
import { helpFor } from "./help.ts";
import { jsonFormat, terminalFormat } from "./logging.ts";
import { flagKeptByNpm } from "./npm_start.ts";
import { inert } from "./sanitize.ts";
import { strayFlag } from "./stray_flag.ts";

/** The `sluice` command, given its arguments. It prints why it fails, and never ends the process. */
export const program = (
  args: ReadonlyArray<string>,
): Effect.Effect<void, ConfigError | ValidationError.ValidationError> =>
  dispatch(args).pipe(
    Effect.tapError((error) =>
      Console.error(
        // The argument parser has printed its own error.
        ValidationError.isValidationError(error)
          ? "See sluice --help."
          : `sluice: ${inert(error.message)}`,
      )
    ),
    Effect.tapDefect((cause) => Console.error(inert(Cause.pretty(cause)))),
    Effect.provide(Layer.merge(NodeContext.layer, logToStderr)),
  );

const dispatch = Effect.fnUntraced(function* (args: ReadonlyArray<string>) {
  const help = helpFor(args, MANUALS);
  if (help !== undefined) return yield* Console.log(help);
  const message = strayFlag(args, MANUALS) ?? flagKeptByNpm(process.env);
  if (message !== undefined) return yield* new ConfigError({ message });
  // The parser wants a whole `argv`, whose first two words name the program.
  const argv = [...process.argv.slice(0, 2), ...args];
  yield* Command.run(sluice, { name: "Sluice", version: VERSION })(argv);
});

// Standard output is kept for what a command has to say.
const logToStderr = Logger.replace(
  Logger.defaultLogger,
  Logger.withConsoleError(
    process.stderr.isTTY ? terminalFormat(process.stderr.hasColors()) : jsonFormat,
  ),
);
