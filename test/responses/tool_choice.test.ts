// Ollama's OpenAI routes have no field for `tool_choice`, so its models do as they please.
import { describe, expect, test } from "vitest";
import {
  answerOf,
  functionTool,
  itemsOf,
  mcpTool,
  startWithModel,
  typesOf,
} from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, chunk, raw, resultsIn, toolNamesIn } from "../support/model.ts";

const TOOLS = { tide: () => "low", wind: () => "calm" };
const PROSE = { text: "The tide is probably high." };
const TIDE = { type: "mcp", server_label: "s", name: "tide" };

/** A model that calls a tool whenever it is offered one. */
const eager = (body) => toolNamesIn(body).length > 0 ? calling("tide") : DONE;

describe.each(APIS)("a %s server that ignores tool_choice", (api) => {
  test("is offered no tools for none", async () => {
    const { gateway, model, mcp } = await startWithTools(eager, TOOLS, { api });
    const { response } = await gateway.stream({ tools: [functionTool("f")], tool_choice: "none" });
    expect([response.status, answerOf(response)]).toEqual(["completed", "Done."]);
    expect([model.requests.length, mcp.calls]).toEqual([1, []]);
  });

  test("cannot hand the client a call under none", async () => {
    const { gateway } = await startWithModel([{ calls: [{ name: "f" }] }, DONE], { api });
    const { response } = await gateway.stream({ tools: [functionTool("f")], tool_choice: "none" });
    expect(typesOf(response.output)).toEqual(["message"]);
  });

  test("gives an answer in the last round, and is told why it has no tools", async () => {
    const { gateway, model } = await startWithTools(eager, TOOLS, { api, limits: { rounds: 2 } });
    const { response } = await gateway.stream();
    expect([response.status, answerOf(response)]).toEqual(["completed", "Done."]);
    expect(resultsIn(model.requests[2])).toEqual(["low", expect.stringContaining("no more tool")]);
  });

  test.each(["required", TIDE])("is asked again when %j gives prose", async (tool_choice) => {
    const script = [PROSE, calling("tide"), DONE];
    const { gateway, model, mcp } = await startWithTools(script, TOOLS, { api });
    const { response, body } = await gateway.stream({ tool_choice });
    expect([answerOf(response), mcp.calls.length]).toEqual(["Done.", 1]);
    expect(body).not.toContain("probably");
    expect(JSON.stringify(model.requests[1])).toContain("You must call a tool");
  });

  test("is left only the named tool after it calls another", async () => {
    const script = [calling("wind"), calling("tide"), DONE];
    const { gateway, model, mcp } = await startWithTools(script, TOOLS, { api });
    const { response } = await gateway.stream({ tool_choice: TIDE });
    expect(mcp.calls.map(({ name }) => name)).toEqual(["tide"]);
    expect(itemsOf(response, "mcp_call")).toHaveLength(1);
    expect(toolNamesIn(model.requests[1])).toEqual(["s__tide"]);
    expect(toolNamesIn(model.requests[2])).toContain("s__wind");
  });

  test("is asked again for a client's function", async () => {
    const script = [PROSE, { calls: [{ name: "g" }] }, { calls: [{ name: "f" }] }];
    const { gateway } = await startWithModel(script, { api });
    const { response } = await gateway.stream({
      tools: [functionTool("f"), functionTool("g")],
      tool_choice: { type: "function", name: "f" },
    });
    expect(response.output).toMatchObject([{ type: "function_call", name: "f" }]);
  });

  test.each([
    ["prose", PROSE],
    ["a tool that does not exist", calling("nope")],
  ])("fails the response when a forced call keeps giving %s", async (_, turn) => {
    const { gateway, model } = await startWithTools(() => turn, TOOLS, { api });
    const { response } = await gateway.stream({ tool_choice: "required" });
    expect(response.error).toMatchObject({ code: "tool_choice_ignored" });
    expect([model.requests.length, answerOf(response)]).toEqual([3, ""]);
  });
});

describe("with parallel_tool_calls: false", () => {
  const parallel_tool_calls = false;

  test("only a round's first call runs, and the model can make the other again", async () => {
    const script = [calling("tide", "wind"), calling("wind"), DONE];
    const { gateway, model, mcp } = await startWithTools(script, TOOLS);
    await gateway.stream({ parallel_tool_calls });
    expect(mcp.calls.map(({ name }) => name)).toEqual(["tide", "wind"]);
    expect(resultsIn(model.requests[1])).toEqual(["low", expect.stringContaining("did not run")]);
  });

  test("the client gets one call", async () => {
    const { gateway } = await startWithModel([{ calls: [{ name: "f" }, { name: "g" }] }]);
    const tools = [functionTool("f"), functionTool("g")];
    const { response } = await gateway.stream({ tools, parallel_tool_calls });
    expect(response.output).toMatchObject([{ type: "function_call", name: "f" }]);
  });
});

test("words before a forced call stay before it", async () => {
  const { gateway } = await startWithModel([{ text: "Let me look.", calls: [{ name: "f" }] }]);
  const { response } = await gateway.stream({
    tools: [functionTool("f")],
    tool_choice: "required",
  });
  expect(typesOf(response.output)).toEqual(["message", "function_call"]);
});

test("a forced call may wait for approval", async () => {
  const { gateway } = await startWithTools([calling("tide")], TOOLS);
  const tools = [mcpTool("s", { require_approval: "always" })];
  const { response } = await gateway.stream({ tools, tool_choice: "required" });
  expect(response.output.at(-1).type).toBe("mcp_approval_request");
});

test.each([
  ["the token limit", { ...PROSE, cutOff: true }, "incomplete"],
  ["a refusal", raw(chunk({ refusal: "I cannot." }, "stop")), "completed"],
])("a forced call that ends in %s is not asked for again", async (_, turn, status) => {
  const { gateway, model } = await startWithTools([turn], TOOLS);
  const { response } = await gateway.stream({ tool_choice: "required" });
  expect([response.status, itemsOf(response, "message").length]).toEqual([status, 1]);
  expect(model.requests).toHaveLength(1);
});

test("nothing is forced where there is no tool", async () => {
  const { gateway } = await startWithModel([DONE]);
  expect(answerOf(await gateway.create({ tool_choice: "required" }))).toBe("Done.");
});
