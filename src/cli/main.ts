#!/usr/bin/env node
import * as NodeRuntime from "@effect/platform-node/NodeRuntime";
import { teardown } from "./exit_code.ts";
import { program } from "./program.ts";

// `runMain` stops listening after the first signal, so a second one would skip the clean-up.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => undefined);
process.on("SIGHUP", () => process.emit("SIGINT", "SIGINT"));

NodeRuntime.runMain(program(process.argv.slice(2)), {
  disableErrorReporting: true,
  disablePrettyLogger: true,
  teardown,
});
