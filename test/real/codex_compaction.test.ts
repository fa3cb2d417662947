import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { flawIn, isSummaryRequest, turnsIn, wordsIn } from "../context/strict_model.ts";
import { callTo } from "../support/codex.ts";
import { DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";
import { codexAt } from "./support/codex.ts";

/** Codex asks for a summary in words of its own, unless it takes the provider for OpenAI. */
test.each([
  ["an ordinary request", "gateway", false],
  ["compaction_trigger", "OpenAI", true],
])("Codex compacts in the middle of a turn with %s", async (_, provider, isOurs) => {
  const { gateway, model } = await startWithTools([
    {
      ...callTo("exec_command", { cmd: "echo sum=$((6 * 7))" }),
      usage: { input: 39_000, output: 5 },
    },
    { text: "SUMMARY: the sum is known." },
    DONE,
    { text: "As I said." },
  ], { get: () => "" });
  const codex = codexAt(
    gateway,
    "local-model",
    (config) =>
      `model_context_window = 40000\n${config.replace('name = "gateway"', `name = "${provider}"`)}`,
  );
  writeFileSync(join(codex.cwd, "AGENTS.md"), "Always count herons.");
  const shown = await codex.exec("Add it up.");
  expect(shown.findLast(({ type }) => type === "agent_message").text).toBe("Done.");
  await codex.exec("resume", "--last", "What was it?");

  const [first, compacting, after, resumed] = model.requests;
  expect(model.requests.map(flawIn)).toEqual(Array(4).fill(undefined));
  expect(isSummaryRequest(compacting)).toBe(isOurs);
  expect(resultsIn(compacting).join()).toContain("sum=42");
  expect(toolNamesIn(compacting)).not.toContain("s__get");
  for (const request of [after, resumed]) {
    expect(wordsIn(request)).toMatch(/Add it up\.[^]*SUMMARY: the sum is known\./);
    expect(resultsIn(request)).toEqual([]);
    expect(turnsIn(request)[0]).toEqual(turnsIn(first)[0]);
    expect(wordsIn(request)).toMatch(/Always count herons\.[^]*<environment_context>/);
  }
});
