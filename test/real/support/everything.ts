import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { freePort } from "../../support/loopback.ts";
import { launch, scratchFolder } from "../../support/process.ts";
import { installedFile } from "./installed.ts";
import { requireLoopbackOnly } from "./network.ts";

/** The script of one of the MCP project's reference servers. */
export const referenceServer = (name) =>
  installedFile(`@modelcontextprotocol/${name}`, "dist/index.js");

const SCRIPT = referenceServer("server-everything");

/** The gateway starts the process, so a shell notes its pid and then becomes it. */
function onStdio() {
  const pidFile = join(scratchFolder(), "pid");
  const args = ["-c", 'echo $$ > "$0" && exec "$@"', pidFile, process.execPath, SCRIPT, "stdio"];
  return {
    config: { command: "sh", args },
    restart: async () => {
      const pid = Number(readFileSync(pidFile, "utf8"));
      expect(pid).toBeGreaterThan(1);
      process.kill(pid, "SIGKILL");
      // Until the gateway has reaped it, a call to it could not be known to have been lost.
      await expect.poll(() => existsSync(`/proc/${pid}`)).toBe(false);
    },
  };
}

async function onHttp(mode) {
  requireLoopbackOnly();
  const port = await freePort();
  const start = async () => {
    const run = launch(process.execPath, [SCRIPT, mode], { env: { PORT: String(port) } });
    await expect.poll(() => run.stderr).toContain(`on port ${port}`);
    return run;
  };
  let run = await start();
  return {
    config: { url: `http://127.0.0.1:${port}/${mode === "sse" ? "sse" : "mcp"}` },
    restart: async () => {
      run.child.kill("SIGKILL");
      await run.exited;
      run = await start();
    },
  };
}

/** Gives server-everything's `config` in a mode, and a `restart` that makes it forget its clients. */
export const startEverything = async (mode) => mode === "stdio" ? onStdio() : await onHttp(mode);
