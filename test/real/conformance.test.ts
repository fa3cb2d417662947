// The client scenarios that each revision of MCP requires, from the official conformance suite.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { launch, ROOT, scratchFolder } from "../support/process.ts";
import { installedFile } from "./support/installed.ts";
import { requireLoopbackOnly } from "./support/network.ts";

/** The baseline. Each of these needs a person's answer in the middle of a call. */
const EXPECTED_FAILURES = ["elicitation-sep1034-client-defaults", "sep-2322-client-request-state"];

const suiteFile = (path) => installedFile("@modelcontextprotocol/conformance", path);
const CLIENT = `${process.execPath} ${join(ROOT, "test/real/support/conformance_client.js")}`;

/** The suite needs a newer Node than Sluice does, so Deno runs it. */
async function runScenario(scenario, revision) {
  requireLoopbackOnly();
  const results = scratchFolder();
  const run = launch(join(ROOT, "node_modules/.bin/deno"), [
    ...["run", "--allow-all", "--no-lock", suiteFile("dist/index.js"), "client"],
    ...["--command", CLIENT, "--scenario", scenario],
    ...revision ? ["--spec-version", revision] : [],
    ...["--timeout", "120000", "--output-dir", results],
  ], { cwd: join(ROOT, "test/real") });
  const exitCode = await run.exited;
  const stdout = readdirSync(results, { recursive: true }).find((it) => it.endsWith("stdout.txt"));
  const items = stdout && readFileSync(join(results, stdout), "utf8");
  return { exitCode, items, report: run.stdout + run.stderr };
}

describe.each(["2025-11-25", "2026-07-28"])("revision %s", (revision) => {
  const { client: required } = parse(
    readFileSync(suiteFile(`requirements/${revision}.yaml`), "utf8"),
  );

  test.each(required.filter((name) => !EXPECTED_FAILURES.includes(name)))(
    "%s passes",
    async (scenario) => {
      const { exitCode, report } = await runScenario(scenario, revision);
      expect(report).toMatch(/Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
      expect(exitCode, report).toBe(0);
    },
  );

  test.each(required.filter((name) => EXPECTED_FAILURES.includes(name)))(
    "%s fails, and the model is told that a person is needed",
    async (scenario) => {
      const { exitCode, items, report } = await runScenario(scenario, revision);
      expect(items).toContain("needs a person's answer");
      expect(exitCode, report).toBe(1);
    },
  );
});

test("client credentials pass too, though no revision requires them", async () => {
  const { exitCode, items, report } = await runScenario(
    "auth/client-credentials-basic",
  );
  expect(items).toContain('"output":"test"');
  expect(exitCode, report).toBe(0);
});
