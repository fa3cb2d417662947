import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { mcpTool, startWithModel } from "../support/gateway.ts";
import { scratchFolder } from "../support/process.ts";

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
