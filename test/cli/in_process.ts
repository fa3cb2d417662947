// Runs the CLI in the test's own process, which is many times quicker than starting one. Signals,
// terminals and the demo's painter need a real process: see `sluice` in support/process.ts.
import { PassThrough, Writable } from "node:stream";
import { format } from "node:util";
import { Effect, Fiber } from "effect";
import { onTestFinished, vi } from "vitest";
import { teardown } from "../../src/cli/exit_code.ts";
import { program } from "../../src/cli/program.ts";
import { scratchFolder } from "../support/process.ts";

/**
 * Starts the CLI, by default in an empty folder. Its standard input stays open unless there is
 * `input`. It has the process's folder, variables and streams until it ends, so run one at a time.
 */
export function startCli(args, { cwd = scratchFolder(), env = {}, input = undefined } = {}) {
  const run = { stdout: "", stderr: "" };
  const undo = [
    useFolder(cwd),
    useVariables({ XDG_STATE_HOME: scratchFolder(), ...env }),
    useStreams(run, input),
  ];
  const fiber = Effect.runFork(program(args));
  run.exited = new Promise((resolve) => fiber.addObserver((exit) => teardown(exit, resolve)))
    .finally(() => {
      process.exitCode = undefined;
      undo.forEach((step) => step());
    });
  onTestFinished(async () => {
    await Effect.runPromise(Fiber.interrupt(fiber));
    await run.exited;
  });
  return run;
}

function useFolder(folder) {
  const before = process.cwd();
  process.chdir(folder);
  return () => process.chdir(before);
}

function useVariables(variables) {
  const own = Object.keys(process.env).filter((name) => name.startsWith("SLUICE_"));
  for (const name of own) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  return () => vi.unstubAllEnvs();
}

/** Collects the output in `run.stdout` and `run.stderr`. None of the streams is a terminal. */
function useStreams(run, input) {
  const collecting = (name) =>
    new Writable({
      write(bytes, _, done) {
        run[name] += bytes;
        done();
      },
    });
  const [stdin, stdout, stderr] = [new PassThrough(), collecting("stdout"), collecting("stderr")];
  if (input !== undefined) stdin.end(input);
  const linesTo = (stream) => (...values) => stream.write(`${format(...values)}\n`);
  const spies = [
    ...Object.entries({ stdin, stdout, stderr }).map(([name, stream]) =>
      vi.spyOn(process, name, "get").mockReturnValue(stream)
    ),
    vi.spyOn(console, "log").mockImplementation(linesTo(stdout)),
    vi.spyOn(console, "error").mockImplementation(linesTo(stderr)),
  ];
  return () => spies.forEach((spy) => spy.mockRestore());
}
