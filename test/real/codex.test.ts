import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { callTo, PATCH } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, raw, resultsIn, toolNamesIn } from "../support/model.ts";
import { clientSnippet } from "../support/programs.ts";
import { codexAt } from "./support/codex.ts";

const SHELL = { cmd: "echo sum=$((6 * 7))" };
const REPEAT = { text: "ab", times: 3 };

const script = (tool, args) =>
  callTo("exec", { input: `text(await tools.${tool}(${JSON.stringify(args)}))` });

/** Codex gives each of these models its tools in another form. */
const WORK = {
  "local-model": [
    callTo("exec_command", SHELL),
    callTo("exec_command", { cmd: `apply_patch <<'EOF'\n${PATCH}EOF` }),
    callTo("mcp__own__repeat", REPEAT),
  ],
  "gpt-5.5": [
    callTo("exec_command", SHELL),
    callTo("apply_patch", { input: PATCH }),
    callTo("tool_search", { query: "repeat" }),
    callTo("mcp__own__repeat", REPEAT),
  ],
  "gpt-6.2-sol": [
    script("exec_command", SHELL),
    script("apply_patch", PATCH),
    callTo("collaboration__list_agents"),
    script("mcp__own__repeat", REPEAT),
  ],
};

const textsOf = (items, type) => items.filter((item) => item.type === type).map(({ text }) => text);

function expectGrowing(requests) {
  for (const [position, { messages }] of requests.slice(1).entries()) {
    const before = requests[position].messages;
    expect(JSON.stringify(messages.slice(0, before.length))).toBe(JSON.stringify(before));
  }
}

describe.each(Object.entries(WORK))("Codex, told that its model is %s,", (name, work) => {
  test("runs a command, applies a patch and calls a namespaced tool", async () => {
    const turns = [{ reasoning: "First the sum.", ...work[0] }, ...work.slice(1), DONE];
    const { gateway, model } = await startWithModel(turns);
    const codex = codexAt(gateway, name);
    const shown = await codex.exec("Do the work.");

    const last = model.requests.at(-1);
    const results = resultsIn(last);
    expect(results).toHaveLength(work.length);
    expect(results[0]).toContain("sum=42");
    expect(readFileSync(join(codex.cwd, "a.txt"), "utf8")).toBe('say "hi"\n');
    expect(results.at(-1)).toContain("ababab");
    expect(results.join()).not.toMatch(/unsupported|Unknown tool/);
    expect(textsOf(shown, "reasoning")).toEqual(["First the sum."]);
    expect(textsOf(shown, "agent_message")).toEqual(["Done."]);

    expect(last.messages.map(({ role }) => role))
      .toEqual(["system", "user", ...work.flatMap(() => ["assistant", "tool"])]);
    expect(last.messages[2].reasoning_content).toBe("First the sum.");
    expectGrowing(model.requests);
  });

  test("uses an attached server, whose result the model still has on resume", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [{ reasoning: "Ask.", ...calling("secret") }, DONE, { text: "As I said." }],
      { secret: () => "The word is heron." },
    );
    const codex = codexAt(gateway, name);
    const shown = await codex.exec("Ask for the word.");
    expect(textsOf(shown, "agent_message")).toEqual(["Done."]);
    expect(textsOf(shown, "reasoning")).toEqual(["Ask."]);
    expect(toolNamesIn(model.requests[0])).toContain("s__secret");
    expect(resultsIn(model.requests[1])).toEqual(["The word is heron."]);

    await codex.exec("resume", "--last", "What was it?");
    expect(resultsIn(model.requests[2])).toEqual(["The word is heron."]);
    expect(mcp.calls).toHaveLength(1);
    expectGrowing(model.requests);
  });
});

test("Codex's retries of a broken stream never end with the model's own words", async () => {
  const broken = raw(
    chunk({ content: "Looking." }),
    { error: { message: "The server fell over." } },
  );
  const { gateway, model } = await startWithModel([broken, broken, DONE]);
  const shown = await codexAt(gateway, "local-model").exec("Look.");
  expect(textsOf(shown, "agent_message").at(-1)).toBe("Done.");
  expect(model.requests[2].messages.slice(2)).toMatchObject([
    { role: "assistant", content: "Looking." },
    { role: "user" },
  ]);
});

test("Codex goes on after a search with the wrong arguments", async () => {
  const searches = [{ words: "repeat" }, "repeat", { query: "repeat", limit: "3" }];
  const turns = [...searches.map((args) => callTo("tool_search", args)), DONE];
  const { gateway, model } = await startWithModel(turns);
  const shown = await codexAt(gateway, "gpt-5.5").exec("Search.");
  expect(textsOf(shown, "agent_message")).toEqual(["Done."]);
  expect(resultsIn(model.requests.at(-1))).toEqual(searches.map(() => "[No tool was found.]"));
});

test("the set-up printed for Codex runs", async () => {
  const { gateway } = await startWithModel([DONE]);
  const [settings, provider] = clientSnippet("Codex", gateway).split("\n\n");
  const asPrinted = (config) =>
    `${settings}\n${config.replace(/^model(_provider)? = .*\n/gm, "")}\n${provider}`;
  const shown = await codexAt(gateway, "local-model", asPrinted).exec("Say so.");
  expect(textsOf(shown, "agent_message")).toEqual(["Done."]);
});
