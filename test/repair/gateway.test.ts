import { describe, expect, test } from "vitest";
import {
  answerOf,
  functionTool,
  itemsOf,
  mcpTool,
  startWithModel,
  typesOf,
} from "../support/gateway.ts";
import { DONE, startWithTools } from "../support/mcp.ts";
import { APIS, resultsIn } from "../support/model.ts";
import { CALL, FORMATS, QWEN, REASONING } from "./samples.ts";
import { inPieces, TIDES } from "./support.ts";

const TOOLS = { tides: { inputSchema: TIDES, run: () => "Low at six." } };

const onServer = (markup) => markup.replace("tides", "s__tides");
const WRITTEN = onServer(QWEN);

const argumentsIn = (mcp) => mcp.calls.map(({ args }) => args);

describe.each(APIS)("on the %s API,", (api) => {
  test("reasoning in tags becomes an item before the answer", async () => {
    const { gateway } = await startWithModel([{ text: inPieces(REASONING.think, 5) }], { api });
    const { response, body } = await gateway.stream();
    expect(response.output).toMatchObject([
      { type: "reasoning", content: [{ text: "Add them up." }] },
      { type: "message", content: [{ text: "Four." }] },
    ]);
    expect(body).not.toContain("think>");
  });

  test("a written call runs once, and goes back upstream as a call", async () => {
    const text = inPieces(`<think>Look it up.</think>I will look.\n${WRITTEN}`, 5);
    const { gateway, mcp, model } = await startWithTools([{ text }, DONE], TOOLS, { api });
    const { response, body } = await gateway.stream();
    expect(argumentsIn(mcp)).toEqual([CALL]);
    expect(typesOf(response.output).slice(-4))
      .toEqual(["reasoning", "message", "mcp_call", "message"]);
    expect(answerOf(response)).toBe("I will look.\nDone.");
    expect(resultsIn(model.requests[1])).toEqual(["Low at six."]);
    const history = JSON.stringify(model.requests[1]);
    expect(history).toContain("Look it up.");
    expect(body + history).not.toMatch(/<\/?(think|tool_call|function|parameter)/);
  });

  test("a call that comes both as text and from the server runs once", async () => {
    const turn = { text: WRITTEN, calls: [{ name: "s__tides", arguments: CALL }] };
    const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS, { api });
    expect(answerOf((await gateway.stream()).response)).toBe("Done.");
    expect(argumentsIn(mcp)).toEqual([CALL]);
  });
});

test.each(["Hermes", "GLM 4.7", "Kimi K2", "DeepSeek V3.2", "Mistral, with [ARGS]", "gpt-oss"])(
  "a call in the format of %s reaches an MCP tool",
  async (name) => {
    const text = inPieces(onServer(FORMATS[name]), 5);
    const { gateway, mcp } = await startWithTools([{ text }, DONE], TOOLS);
    expect(answerOf((await gateway.stream()).response)).toBe("Done.");
    expect(argumentsIn(mcp)).toEqual([CALL]);
  },
);

test("a call in the server's reasoning field runs if no answer follows", async () => {
  const turn = { reasoning: `Look it up.\n${WRITTEN}`, text: "\n" };
  const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS);
  expect((await gateway.stream()).body).not.toContain("<tool_call>");
  expect(argumentsIn(mcp)).toEqual([CALL]);
});

test("a client's function gets its arguments digit for digit", async () => {
  const { gateway } = await startWithModel([{ text: QWEN.replace("2", "7301234567890123457") }]);
  const { response } = await gateway.stream({ tools: [functionTool("tides", TIDES)] });
  expect(response.output).toMatchObject([{
    type: "function_call",
    status: "completed",
    call_id: expect.stringMatching(/^call_/),
    arguments: '{"port":"Leith","days":7301234567890123457}',
  }]);
});

test("a written call needs the same approval as any other", async () => {
  const { gateway, mcp } = await startWithTools([{ text: WRITTEN }, DONE], TOOLS, {
    server: { attach: false },
  });
  const tools = [mcpTool("s", { require_approval: "always" })];
  const { response } = await gateway.stream({ tools });
  const [{ id }] = itemsOf(response, "mcp_approval_request");
  expect(mcp.calls).toEqual([]);
  await gateway.stream({
    tools,
    previous_response_id: response.id,
    input: [{ type: "mcp_approval_response", approval_request_id: id, approve: true }],
  });
  expect(argumentsIn(mcp)).toEqual([CALL]);
});

test.each([WRITTEN.slice(0, -30), WRITTEN])("nothing runs at the token limit", async (text) => {
  const { gateway, mcp } = await startWithTools([{ text, cutOff: true }], TOOLS);
  expect((await gateway.stream()).response.status).toBe("incomplete");
  expect(mcp.calls).toEqual([]);
});

test.each([
  ["repairs are off", { upstream: { repair: false } }, {}],
  ["the client forbids calls", {}, { tool_choice: "none" }],
])("a written call stays text when %s", async (_, config, request) => {
  const { gateway, mcp } = await startWithTools([{ text: WRITTEN }], TOOLS, config);
  expect(answerOf((await gateway.stream(request)).response)).toBe(WRITTEN);
  expect(mcp.calls).toEqual([]);
});

test("a written call after the last round is refused, and is not taken for the answer", async () => {
  const { gateway, mcp } = await startWithTools(() => ({ text: WRITTEN }), TOOLS, {
    limits: { rounds: 1 },
  });
  const { response } = await gateway.stream();
  expect([response.status, answerOf(response)]).toEqual(["incomplete", ""]);
  expect(argumentsIn(mcp)).toEqual([CALL]);
});

test("the log names startsInReasoning once, and the setting mends the answer", async () => {
  const script = () => ({ text: inPieces("Add them up.</think>Four.", 5) });
  const { gateway } = await startWithModel(script);
  await gateway.stream();
  await gateway.stream();
  await expect.poll(() => gateway.logs.filter((line) => line.includes("startsInReasoning")))
    .toHaveLength(1);

  const mended = await startWithModel(script, { upstream: { startsInReasoning: true } });
  const { response } = await mended.gateway.stream();
  expect([typesOf(response.output), answerOf(response)]).toEqual([
    ["reasoning", "message"],
    "Four.",
  ]);
});
