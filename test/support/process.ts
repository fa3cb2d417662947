import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { clientOf } from "./gateway.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** A folder that is removed when the test ends. */
export function scratchFolder() {
  const path = mkdtempSync(join(tmpdir(), "sluice-test-"));
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

/** A scratch folder with this config file in it. */
export function folderWith(config) {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "sluice.json"), JSON.stringify(config));
  return cwd;
}

/** Starts a program, which is stopped when the test ends. `exited` resolves to its exit code. */
export function launch(command, args, { env, ...options } = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("SLUICE_"));
  const child = spawn(command, args, {
    ...options,
    env: { ...Object.fromEntries(inherited), XDG_STATE_HOME: scratchFolder(), ...env },
  });
  const run = {
    child,
    stdout: "",
    stderr: "",
    exited: once(child, "close").then(([code]) => code),
  };
  child.stdout.setEncoding("utf8").on("data", (text) => run.stdout += text);
  child.stderr.setEncoding("utf8").on("data", (text) => run.stderr += text);
  onTestFinished(async () => {
    // SIGTERM would wait for open responses.
    child.kill("SIGINT");
    await run.exited;
  });
  return run;
}

/** Runs the built CLI, by default in an empty folder. */
export const sluice = (args, options = {}) =>
  launch(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args], {
    cwd: options.cwd ?? scratchFolder(),
    ...options,
  });

/** Waits for a `sluice serve` to listen, and adds a client for it. */
export async function listening(run) {
  await expect.poll(() => run.stdout + run.stderr).toMatch(/listening on http\S+\n/);
  return Object.assign(run, clientOf(/listening on (\S+)/.exec(run.stdout)[1]));
}

/** A process that has ended counts as gone even if nothing has reaped it. */
export function isRunning(pid) {
  const state = spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" });
  if (state.error) throw state.error;
  return /^\s*[^Z\s]/.test(state.stdout);
}
