import { expect, test } from "vitest";
import { answerOf, typesOf } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { calling, DONE, READ_ONLY, startMcp } from "../support/mcp.ts";
import { chunk, raw, refusal, sse, startModel } from "../support/model.ts";
import { folderWith, sluice } from "../support/process.ts";
import { finished, finishedProcess } from "./support.ts";

async function setUp(script, { server = {}, models = undefined } = {}) {
  const model = await startModel(script, { models });
  const mcp = await startMcp({ read: { run: () => "text", ...READ_ONLY }, write: () => "written" });
  const config = {
    upstreams: { local: { url: model.url, aliases: { gpt: "m" } } },
    mcpServers: { s: { url: mcp.url, ...server } },
  };
  return { model, mcp, config };
}

test("in a pipe, prints the answer and nothing else", async () => {
  const { model, mcp, config } = await setUp([{ text: "Looking.", ...calling("read") }, DONE]);
  expect(await finishedProcess(["run", "Read", "it"], config))
    .toEqual({ code: 0, stdout: "Looking.\nDone.\n", stderr: "" });
  expect(model.requests[0]).toMatchObject({ model: "m", messages: [{ content: "Read it" }] });
  expect(mcp.calls).toHaveLength(1);
});

test("takes the prompt from standard input, and prints JSON", async () => {
  const { model, config } = await setUp([calling("read"), DONE]);
  const { code, stdout } = await finished(["run", "--json", "--model", "x"], config, "One\nTwo");
  expect(typesOf(JSON.parse(stdout).output)).toEqual(["mcp_list_tools", "mcp_call", "message"]);
  expect(model.requests[0]).toMatchObject({ model: "x", messages: [{ content: "One\nTwo" }] });
  expect(code).toBe(0);
});

test("control characters reach neither form of output, and JSON loses none", async () => {
  const text = "a\x1b]0;b\x07\x9b2J\r\n\u{E0041}c";
  const { config } = await setUp(() => ({ text }));
  expect((await finished(["run", "hi"], config)).stdout).toBe("a�]0;b��2J\n\u{E0041}c\n");
  const { stdout } = await finished(["run", "hi", "--json"], config);
  expect(stdout).toMatch(/^[ -~]+\n$/);
  expect(answerOf(JSON.parse(stdout))).toBe(text);
});

test.each([
  ["write", {}, [], 3],
  ["read", { requireApproval: "always" }, [], 3],
  ["write", { requireApproval: "always" }, ["--yes"], 0],
  ["write", { requireApproval: "never" }, [], 0],
  ["write", { attach: true }, [], 0],
])(
  "with no terminal, %s on a server with %j and %j exits with %i",
  async (tool, server, flags, code) => {
    const { mcp, config } = await setUp([calling(tool), DONE], { server });
    expect(await finished(["run", "hi", ...flags], config)).toEqual(
      code === 0
        ? { code, stdout: "Done.\n", stderr: "" }
        : { code, stdout: "", stderr: expect.stringMatching(`needed for s.${tool}.*--yes`) },
    );
    expect(mcp.calls).toHaveLength(code === 0 ? 1 : 0);
  },
);

test.each([
  ["a refusal", refusal(400, "No."), 2, "", /HTTP 400: No\./],
  ["a broken stream", raw(chunk({ content: "Half" }), { error: "Gone." }), 2, "Half\n", /Gone\./],
  ["a cut answer", raw(chunk({ content: "Half" }, "length")), 3, "Half\n", /max_output_tokens/],
])("%s has its exit code and its reason", async (_, turn, code, stdout, reason) => {
  const { config } = await setUp(() => turn);
  expect(await finished(["run", "hi"], config))
    .toEqual({ code, stdout, stderr: expect.stringMatching(reason) });
});

test.each([[[]], [["--model", "m"]]])(
  "with %j, tells once of a server that is down",
  async (flags) => {
    const upstreams = { local: { url: `http://127.0.0.1:${await freePort()}` } };
    expect(await finished(["run", "hi", ...flags], { upstreams })).toEqual({
      code: 2,
      stdout: "",
      stderr: expect.stringMatching(/^sluice: .*ECONNREFUSED.*\n +sluice check .*\n$/),
    });
  },
);

test("with --json, an early failure is an error object", async () => {
  const { config } = await setUp([refusal(400, "No.")]);
  const { code, stdout } = await finished(["run", "hi", "--json"], { ...config, mcpServers: {} });
  expect([code, JSON.parse(stdout).error.message]).toEqual([2, expect.stringContaining("No.")]);
});

test.each([
  [["hi"], /--model: there are m, n/],
  [["--jsno", "hi"], /'--jsno' is not a flag/],
  [["hi", "--model"], /--model/],
  [[], /no prompt/],
])("refuses %j before it calls the model", async (args, message) => {
  const { model, config } = await setUp([], { models: [{ id: "m" }, { id: "n" }] });
  expect(await finished(["run", ...args], config, ""))
    .toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(message) });
  expect(model.requests).toEqual([]);
});

test("stops quietly when its reader leaves", async () => {
  let say;
  const { config } = await setUp([(response) => {
    say = (content) => response.write(sse(chunk({ content })));
    say("One\n");
  }]);
  const run = sluice(["run", "hi"], { cwd: folderWith(config) });
  await expect.poll(() => run.stdout).toBe("One\n");
  run.child.stdout.destroy();
  say("Two\n");
  expect([await run.exited, run.stderr]).toEqual([130, ""]);
});

async function withPaidModel() {
  const { model: free, mcp } = await setUp(() => ({ text: "Free." }));
  const paid = await startModel([calling("write"), { text: "Paid." }], { models: [{ id: "big" }] });
  const upstreams = {
    paid: { url: paid.url, tenants: ["ann"] },
    free: { url: free.url, tenants: ["default"] },
  };
  const mcpServers = { s: { url: mcp.url, tenants: ["ann"] } };
  return { mcp, paid, config: { upstreams, mcpServers } };
}

test("uses only the models and tools of its tenant", async () => {
  const { mcp, paid, config } = await withPaidModel();
  expect(await finished(["run", "hi"], config)).toMatchObject({ code: 0, stdout: "Free.\n" });
  expect(paid.requests).toEqual([]);
  expect(await finished(["run", "hi", "--tenant", "ann", "--yes"], config))
    .toMatchObject({ code: 0, stdout: "Paid.\n" });
  expect([paid.requests[0].model, mcp.calls.length]).toEqual(["big", 1]);
});

test.each([
  [[], "No upstream is open to the tenant 'default'. Name another with --tenant."],
  [["--tenant", "anne"], "--tenant: 'anne' is not in apiKeys. Did you mean 'ann'?"],
])("with %j, says why its tenant cannot ask", async (args, message) => {
  const upstreams = { paid: { url: (await startModel([])).url, tenants: ["ann"] } };
  const { code, stderr } = await finished(["run", "hi", ...args], {
    upstreams,
    apiKeys: { ann: "k" },
  });
  expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
});

test("is answered by the fallback when the model's server is down", async () => {
  const spare = await startModel([DONE], { models: [{ id: "small" }] });
  const upstreams = {
    local: {
      url: `http://127.0.0.1:${await freePort()}`,
      models: ["m"],
      fallback: { upstream: "spare", model: "small" },
    },
    spare: { url: spare.url, models: [] },
  };
  const { code, stdout } = await finished(["run", "hi", "--json"], { upstreams });
  expect([code, JSON.parse(stdout).model]).toEqual([0, "small"]);
});
