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
import { APIS, callChunk, chunk, raw, resultsIn, toolNamesIn } from "../support/model.ts";

const TOOLS = { add: ({ a = 0, b = 0 }) => String(a + b), other: () => "other" };

describe.each(APIS)("over a %s upstream", (api) => {
  test("a tool round and its answer are one response, with no trace of the function call", async () => {
    const first = {
      reasoning: "Hm",
      calls: [{ name: "s__add", arguments: { a: 2, b: 4 }, id: "inner_id" }],
      usage: { input: 10, output: 5 },
    };
    const { gateway, model } = await startWithTools(
      [first, { text: "6", usage: { input: 20, output: 1 } }],
      TOOLS,
      { api },
    );
    const { response, body } = await gateway.stream({ tools: [mcpTool("s")] });

    expect(typesOf(response.output)).toEqual([
      "mcp_list_tools",
      "reasoning",
      "mcp_call",
      "message",
    ]);
    expect(response.output[2]).toEqual({
      id: expect.stringMatching(/^mcp_[0-9a-f]{48}$/),
      type: "mcp_call",
      status: "completed",
      server_label: "s",
      name: "add",
      arguments: '{"a":2,"b":4}',
      approval_request_id: null,
      output: "6",
      error: null,
    });
    expect(body).not.toMatch(/function_call|s__add|inner_id/);
    expect(response.usage.total_tokens).toBe(36);
    expect(resultsIn(model.requests[1])).toEqual(["6"]);

    const [before, after] = model.requests.map((sent) =>
      JSON.stringify([sent.tools, sent.messages ?? sent.input])
    );
    expect(after.startsWith(before.slice(0, -2))).toBe(true);
  });

  test("two parallel calls with no ids get distinct ones, which hold through a replay", async () => {
    const { gateway, model } = await startWithModel([
      { calls: [{ name: "f" }, { name: "f" }] },
      DONE,
    ], { api });
    const tools = [functionTool("f")];
    const { response: { output } } = await gateway.stream({ tools });
    const ids = output.map(({ call_id }) => call_id);
    expect(new Set(ids).size).toBe(2);

    const outputs = ids.map((call_id) => ({
      type: "function_call_output",
      call_id,
      output: `for ${call_id}`,
    }));
    await gateway.stream({
      tools,
      input: [{ role: "user", content: "hi" }, ...output, ...outputs.toReversed()],
    });
    const sent = model.requests[1];
    expect(
      (sent.messages ?? sent.input).flatMap((item) =>
        item.tool_call_id ?? (item.output ? item.call_id : [])
      ),
    ).toEqual(ids);
    expect(resultsIn(sent)).toEqual(ids.map((id) => `for ${id}`));
  });

  test("a call with cut-off arguments never runs, and never breaks the history", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [calling(["add", '{"path": "a']), DONE, DONE],
      TOOLS,
      { api },
    );
    const { response } = await gateway.stream();
    expect(response.output[1]).toMatchObject({ status: "failed", arguments: '{"path": "a' });
    expect(mcp.calls).toEqual([]);

    await gateway.stream({
      input: [
        { role: "user", content: "hi" },
        { type: "function_call", call_id: "c", name: "f", arguments: '{"path": "a' },
        { type: "function_call_output", call_id: "c", output: "error" },
      ],
    });
    for (const sent of model.requests.slice(1)) {
      expect(JSON.stringify(sent)).toContain('"arguments":"{}"');
      expect(resultsIn(sent)[0]).toContain("not a valid JSON object");
    }
  });

  test("nothing runs when the round hits the token limit", async () => {
    const { gateway, mcp } = await startWithTools(
      [{ ...calling("add", ["add", '{"a']), cutOff: true }],
      TOOLS,
      { api },
    );
    const { response } = await gateway.stream();
    expect(response.status).toBe("incomplete");
    expect(itemsOf(response, "mcp_call").map(({ status }) => status)).toEqual([
      "incomplete",
      "incomplete",
    ]);
    expect(mcp.calls).toEqual([]);
  });
});

test("reasoning stays first when the item after it has only a done event", async () => {
  const said = { type: "message", content: [{ type: "output_text", text: "4" }] };
  const { gateway } = await startWithModel([raw(
    { type: "response.output_item.added", output_index: 0, item: { type: "reasoning" } },
    { type: "response.reasoning_text.delta", output_index: 0, delta: "2+2" },
    { type: "response.output_item.done", output_index: 1, item: said },
    { type: "response.output_item.done", output_index: 0, item: { type: "reasoning" } },
    { type: "response.completed", response: { output: [] } },
  )], { api: "responses" });
  const { response } = await gateway.stream();
  expect(response.output.map(({ type, content }) => [type, content[0].text])).toEqual([[
    "reasoning",
    "2+2",
  ], ["message", "4"]]);
});

test("reasoning, text, a call and more text each get a whole lifecycle", async () => {
  const turn = raw(
    chunk({ reasoning: "Hm" }),
    chunk({ content: "A." }),
    callChunk({ index: 0, name: "s__add", args: "{}" }),
    chunk({ content: "B" }, "tool_calls"),
  );
  const { gateway } = await startWithTools([turn, DONE], TOOLS);
  const { response } = await gateway.stream();
  expect(typesOf(response.output).slice(1)).toEqual([
    "reasoning",
    "message",
    "mcp_call",
    "message",
    "message",
  ]);
});

test.each([
  ["a finish reason", [chunk({}, "tool_calls")], "completed", [{}]],
  ["the end of the stream", [], "failed", []],
  ["a bare [DONE]", ["[DONE]"], "failed", []],
])("a call with empty arguments, then %s", async (_, ending, status, ran) => {
  const { gateway, mcp } = await startWithTools([
    raw(callChunk({ index: 0, name: "s__add", args: "" }), ...ending),
    DONE,
  ], TOOLS);
  expect((await gateway.stream()).response.status).toBe(status);
  expect(mcp.calls.map(({ args }) => args)).toEqual(ran);
});

test("a client's call with broken arguments is marked incomplete", async () => {
  const { gateway } = await startWithModel([{ calls: [{ name: "f", arguments: '{"path": "a' }] }]);
  const { response } = await gateway.stream({ tools: [functionTool("f")] });
  expect(response.output).toMatchObject([{ status: "incomplete", arguments: '{"path": "a' }]);
});

test("a client's call ends the response, after the round's gateway calls have run", async () => {
  const { gateway, model } = await startWithTools([
    { calls: [{ name: "f" }, { name: "s__add" }] },
    DONE,
  ], TOOLS);
  const tools = [functionTool("f")];
  const { response: { output } } = await gateway.stream({ tools });
  expect(output.slice(1)).toMatchObject([{ type: "function_call" }, {
    type: "mcp_call",
    output: "0",
  }]);
  expect(model.requests).toHaveLength(1);

  const answer = { type: "function_call_output", call_id: output[1].call_id, output: "mine" };
  const { response } = await gateway.stream({
    tools,
    input: [{ role: "user", content: "hi" }, ...output, answer],
  });
  expect(resultsIn(model.requests[1])).toEqual(["mine", "0"]);
  expect(typesOf(response.output)).toEqual(["message"]);
});

describe("a turn with only reasoning", () => {
  const musing = { reasoning: "I should add them.", text: "\n" };

  test("runs nothing, and is asked for again", async () => {
    const { gateway, mcp } = await startWithTools([musing, DONE], TOOLS);
    expect(answerOf((await gateway.stream()).response).trim()).toBe("Done.");
    expect(mcp.calls).toEqual([]);
  });

  test("is reported if it happens again", async () => {
    const { gateway, model } = await startWithTools(() => musing, TOOLS);
    expect((await gateway.stream()).response.error.code).toBe("empty_response");
    expect(model.requests).toHaveLength(2);
  });
});

describe("limits", () => {
  test("calls to an unknown tool are answered a bounded number of times", async () => {
    const { gateway, model } = await startWithTools(
      () => ({ calls: [{ name: "nope<|channel|>commentary" }] }),
      TOOLS,
    );
    const { response } = await gateway.stream();
    expect(response.incomplete_details).toEqual({ reason: "max_messages" });
    expect(typesOf(response.output)).toEqual(["mcp_list_tools"]);
    expect(model.requests.map((body) => "tools" in body)).toEqual([true, true, true, false]);
    expect(resultsIn(model.requests[1])[0]).toContain("Unknown tool");
  });

  test("max_tool_calls spans the rounds, and a call over it leaves no item", async () => {
    const { gateway, model, mcp } = await startWithTools([
      calling("add"),
      calling("add", "add"),
      DONE,
    ], TOOLS);
    const { response } = await gateway.stream({ max_tool_calls: 2 });
    expect([response.status, itemsOf(response, "mcp_call").length, mcp.calls.length]).toEqual([
      "completed",
      2,
      2,
    ]);
    expect(resultsIn(model.requests[2])).toEqual([
      "0",
      "0",
      expect.stringContaining("max_tool_calls"),
    ]);
  });

  test("max_output_tokens spans the rounds", async () => {
    const { gateway, model } = await startWithTools(
      () => ({ ...calling("add"), usage: { input: 1, output: 30 } }),
      TOOLS,
    );
    const { response } = await gateway.stream({ max_output_tokens: 50 });
    expect(model.requests.map(({ max_tokens }) => max_tokens)).toEqual([50, 20]);
    expect(response.incomplete_details).toEqual({ reason: "max_output_tokens" });
  });

  test.each([[DONE, "completed"], [calling("add"), "incomplete"]])(
    "at limits.rounds the model gets one more turn, without tools (%#)",
    async (last, status) => {
      const { gateway, model, mcp } = await startWithTools(
        [calling("add"), calling("add"), last],
        TOOLS,
        { limits: { rounds: 2 } },
      );
      expect((await gateway.stream()).response.status).toBe(status);
      expect([model.requests[2].tools, mcp.calls.length]).toEqual([undefined, 2]);
    },
  );
});

test.each([
  ["required", "required", true],
  [{ type: "mcp", server_label: "s", name: "add" }, {
    type: "function",
    function: { name: "s__add" },
  }, true],
  [{ type: "mcp", server_label: "s" }, "required", false],
])(
  "the forcing of tool_choice %j lapses after the first call",
  async (tool_choice, sent, offersOwn) => {
    const { gateway, model } = await startWithTools([calling("add"), DONE], TOOLS);
    await gateway.stream({ tools: [functionTool("own")], tool_choice });
    expect(model.requests.map((body) => body.tool_choice)).toEqual([sent, "auto"]);
    expect(model.requests.map((body) => toolNamesIn(body).includes("own"))).toEqual([
      offersOwn,
      true,
    ]);
  },
);

test("Codex gets the last round's usage, and no attached tools when it compacts", async () => {
  const usage = { input: 100, output: 1 };
  const { gateway, model } = await startWithTools([
    { ...calling("add"), usage },
    { ...DONE, usage },
    DONE,
  ], TOOLS);
  const codex = { originator: "codex_exec" };
  expect((await gateway.stream({}, codex)).response.usage.total_tokens).toBe(101);
  await gateway.stream({}, { ...codex, "x-codex-turn-metadata": '{"request_kind":"compaction"}' });
  expect(toolNamesIn(model.requests[2])).toEqual([]);
});

test.each(APIS)(
  "a replayed response gives a %s upstream the rounds that it had",
  async (api) => {
    const script = [{ reasoning: "Hm", ...calling("add", "add") }, calling("other"), DONE, DONE];
    const { gateway, model } = await startWithTools(script, TOOLS, { api });
    const { output } = (await gateway.stream()).response;
    await gateway.stream({ input: [{ role: "user", content: "hi" }, ...output.slice(0, -1)] });
    const [live, replayed] = model.requests.slice(2).map((body) =>
      JSON.stringify(body).replace(/call_[0-9a-f]{24}/g, "id")
    );
    expect(replayed).toBe(live);
  },
);
