#!/usr/bin/env node
import { CliConfig, Command, ValidationError } from "@effect/cli";
import * as NodeContext from "@effect/platform-node/NodeContext";
import * as NodeRuntime from "@effect/platform-node/NodeRuntime";
import { Cause, Console, Effect, Layer, Logger } from "effect";
import { VERSION } from "../services/version.ts";
import { jsonFormat, terminalFormat } from "./logging.ts";
import { serve } from "./serve.ts";

const sluice = Command.make("sluice").pipe(
  Command.withDescription("The OpenAI Responses API in front of any model server, with MCP tools."),
  Command.withSubcommands([serve]),
);

// Standard output is kept for what a command has to say.
const logToStderr = Logger.replace(
  Logger.defaultLogger,
  Logger.withConsoleError(
    process.stderr.isTTY ? terminalFormat(process.stderr.hasColors()) : jsonFormat,
  ),
);

// runMain stops listening at the first signal, and a second would then skip the clean-up.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => undefined);
process.on("SIGHUP", () => process.emit("SIGINT", "SIGINT"));

Command.run(sluice, { name: "Sluice", version: VERSION })(process.argv).pipe(
  Effect.tapError((error) =>
    // The argument parser prints its own errors.
    ValidationError.isValidationError(error)
      ? Effect.void
      : Console.error(`sluice: ${error.message}`)
  ),
  Effect.tapDefect((cause) => Console.error(Cause.pretty(cause))),
  Effect.provide(
    Layer.mergeAll(NodeContext.layer, CliConfig.layer({ showBuiltIns: false }), logToStderr),
  ),
  NodeRuntime.runMain({ disableErrorReporting: true, disablePrettyLogger: true }),
);
