// What the console keeps of real agents, which store nothing and send their whole history each time.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { range } from "../store/support.ts";
import { user } from "../support/chat.ts";
import { callTo } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { inspectorOf, keeping } from "../support/inspector.ts";
import { DONE } from "../support/mcp.ts";
import { claudeCodeAt } from "./support/claude_code.ts";
import { codexAt } from "./support/codex.ts";

/** Both of an agent's requests are named after the task, and the second has the command's result. */
async function expectKept(gateway, title, api) {
  const { list, read } = inspectorOf(gateway);
  const kept = { title, status: "completed", unstored: true, ...api && { api } };
  await expect.poll(list).toMatchObject([kept, kept]);
  const { data, omitted } = await read(`responses/${(await list())[0].id}/input_items`);
  expect(JSON.stringify(data.find(({ type }) => type === "function_call_output"))).toMatch(/heron/);
  expect(omitted).toBe(0);
}

test("Codex's requests are listed under the user's task", async () => {
  const script = [callTo("exec_command", { cmd: "echo heron" }), DONE];
  const { gateway } = await startWithModel(script, keeping());
  const codex = codexAt(gateway, "local-model");
  writeFileSync(join(codex.cwd, "AGENTS.md"), "Be brief.");
  await codex.exec("Name a bird.");
  await expectKept(gateway, "Name a bird.");
});

test("Claude Code's requests are listed under the user's task", async () => {
  const script = [{ calls: [{ name: "Bash", arguments: { command: "echo heron" } }] }, DONE];
  const { gateway } = await startWithModel(script, keeping());
  const claude = await claudeCodeAt(gateway, { files: { "CLAUDE.md": "Be brief." } });
  await claude.run("Name a bird.");
  await expectKept(gateway, "Name a bird.", "messages");
}, 60_000);

test("no part of a large request outlives it, beyond what is counted", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const used = () => {
    collect();
    collect();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return (heapUsed + arrayBuffers) / 2 ** 20;
  };
  const { gateway, model } = await startWithModel(() => DONE, keeping());
  const send = async (turn) => {
    const input = [user(`Turn ${turn}. ${"word ".repeat(1_600_000)}`)];
    await gateway.create({ store: false, input });
    model.requests.length = 0;
  };
  for (const turn of range(2)) await send(turn);
  const before = used();
  for (const turn of range(10)) await send(turn);
  expect(await inspectorOf(gateway).list()).toHaveLength(12);
  // The ten requests had 76 MiB.
  expect(used() - before).toBeLessThan(20);
}, 60_000);
