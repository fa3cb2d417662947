import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem";
import { Effect } from "effect";
import { expect } from "vitest";
import { loadConfig } from "../../src/cli/config/load.ts";
import { folderWith, launch, ROOT, scratchFolder, sluice } from "../support/process.ts";
import { startCli } from "./in_process.ts";

/** Loads `text` as a config file, and gives the settings or the error's message. */
export function load(
  text,
  { name = "sluice.yaml", folder = scratchFolder(), flags = {}, env = {} } = {},
) {
  const config = join(folder, name);
  mkdirSync(dirname(config), { recursive: true });
  if (text !== undefined) writeFileSync(config, text);
  return loadConfig({ config, ...flags }, env).pipe(
    Effect.match({ onSuccess: ({ settings }) => settings, onFailure: ({ message }) => message }),
    Effect.provide(NodeFileSystem.layer),
    Effect.runPromise,
  );
}

/** Runs the CLI to its end beside this config. Its input stays open unless there is `input`. */
export const finished = (args, config = {}, input = undefined) =>
  outcomeOf(startCli(args, { cwd: folderWith(config), input }));

/** The same for the built command, in a process of its own. */
export function finishedProcess(args, config = {}, input = undefined) {
  const run = sluice(args, { cwd: folderWith(config) });
  if (input !== undefined) run.child.stdin.end(input);
  return outcomeOf(run);
}

async function outcomeOf(run) {
  const code = await run.exited;
  return { code, stdout: run.stdout, stderr: run.stderr };
}

const ON_A_PTY =
  "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/** Runs the CLI on a pseudo-terminal, all of whose output is `stdout`. Node cannot open one. */
export function onTerminal(args, config, env = {}) {
  const command = [process.execPath, join(ROOT, "dist/cli/main.js"), ...args];
  const run = launch("python3", ["-c", ON_A_PTY, ...command], {
    cwd: folderWith(config),
    env: { TERM: "xterm", ...env },
  });
  return Object.assign(run, {
    shows: (text) => expect.poll(() => run.stdout + run.stderr).toContain(text),
    type: (keys) => run.child.stdin.write(keys),
  });
}
