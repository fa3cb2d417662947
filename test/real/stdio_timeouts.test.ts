import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { mcpTool, startWithModel } from "../support/gateway.ts";
import { runStdioCalls } from "../support/mcp.ts";
import { isRunning, scratchFolder } from "../support/process.ts";

/** Never answers, and is slow to stop. It logs how many earlier ones were alive as it started. */
const SILENT = `
  const fs = require("node:fs"), log = process.argv[1];
  const alive = (pid) => { try { return process.kill(pid, 0); } catch { return false; } };
  process.on("SIGTERM", () => {});
  fs.appendFileSync(log, "");
  const earlier = fs.readFileSync(log, "utf8").split("\\n").filter(Boolean).map((line) => parseInt(line));
  fs.appendFileSync(log, process.pid + " " + earlier.filter(alive).length + "\\n");
  setInterval(() => {}, 1000);`;

test("a server that never finishes connecting keeps to the process limit, and is backed off", async () => {
  const log = join(scratchFolder(), "starts");
  const { gateway } = await startWithModel([], {
    mcpServers: { s: { command: process.execPath, args: ["-e", SILENT, log] } },
    limits: { stdioProcesses: 1, toolSilence: "1s" },
  });
  await expect.poll(async () => (await gateway.refused({ tools: [mcpTool("s")] })).message, {
    timeout: 50_000,
  })
    .toMatch(/did not finish connecting\. It has failed \d times in a row/);
  const others = readFileSync(log, "utf8").trim().split("\n").map((line) => line.split(" ")[1]);
  expect(others.length).toBeGreaterThan(1);
  expect(new Set(others)).toEqual(new Set(["0"]));
});

test.each([["never answers", ""], ["exits", "process.exit(1)"]])(
  "a wrapper that %s at start-up leaves no child behind",
  async (_, ending) => {
    const file = join(scratchFolder(), "pid");
    const wrapper = `
    const child = require("child_process").spawn("sleep", ["120"], { stdio: "inherit" });
    require("fs").writeFileSync(process.argv[1], String(child.pid));
    ${ending}`;
    const { gateway } = await startWithModel([], {
      mcpServers: { s: { command: process.execPath, args: ["-e", wrapper, file] } },
      limits: { toolSilence: 2 },
    });
    expect((await gateway.refused({ tools: [mcpTool("s")] })).status).toBe(424);
    expect(existsSync(file)).toBe(true);
    await expect.poll(() => isRunning(readFileSync(file, "utf8"))).toBe(false);
  },
);

test.each([["hang", "2"], ["freeze", "1"]])(
  "after a call to %s times out, the server is replaced only if it is frozen",
  async (tool, count) => {
    const { items } = await runStdioCalls(["count", tool, "count"], { server: { timeout: 2 } });
    expect(items).toMatchObject([{ output: "1" }, { error: { code: -32001 } }, { output: count }]);
  },
);
