#!/usr/bin/env node
import { setFlagsFromString } from "node:v8";
import * as NodeRuntime from "@effect/platform-node/NodeRuntime";
import { teardown } from "./exit_code.ts";
import { program } from "./program.ts";

// V8 would allocate some of a request's objects straight in the old generation, where they keep
// the rest of the request in memory until a full collection.
setFlagsFromString("--no-allocation-site-pretenuring");

// `runMain` stops listening after the first signal, so a second one would skip the clean-up.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => undefined);
process.on("SIGHUP", () => process.emit("SIGINT", "SIGINT"));

NodeRuntime.runMain(program(process.argv.slice(2)), {
  disableErrorReporting: true,
  disablePrettyLogger: true,
  teardown,
});
