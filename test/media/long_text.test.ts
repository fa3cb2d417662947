import { describe, expect, test } from "vitest";
import { textBudget } from "../../src/domain/tools/long_text.ts";
import { readLongText } from "../../src/domain/tools/read_text.ts";
import { functionTool, itemsOf, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";

const BUDGET = 32 * 1024;
const USER = { role: "user", content: "hi" };
const PAGE = Array.from({ length: 2500 }, (_, row) => `Row ${row} of the päge 🌊`).join("\n");
const textBlock = (text) => ({ type: "text", text });
const read = (args) => ({ calls: [{ name: "read_tool_output", arguments: args }] });
const idIn = (body) => /with the id (\w+)/.exec(resultsIn(body)[0])[1];

async function shownToModel(get, config) {
  const { gateway, model } = await startWithTools([calling("get"), DONE], { get }, config);
  await gateway.stream();
  return resultsIn(model.requests[1])[0];
}

test("text of exactly the budget passes whole, and one byte more is cut", async () => {
  const exact = "é ".repeat(10_000).padEnd(BUDGET - 10_000);
  expect(await shownToModel(() => exact)).toBe(exact);
  expect(await shownToModel(() => `${exact}!`)).toMatch(/^é é [^]*are left out[^]* !$/);
});

test.each([
  ["one block", () => PAGE],
  ["many blocks", () => ({ content: PAGE.split("\n").map(textBlock) })],
  ["structuredContent", () => ({ content: [], structuredContent: { rows: PAGE.split("\n") } })],
  ["a reported error", () => ({ isError: true, content: [textBlock(PAGE)] })],
  ["a protocol error", () => Promise.reject(new Error(PAGE))],
])("the budget covers %s, keeping the head and the tail", async (_, get) => {
  const text = await shownToModel(get);
  expect(Buffer.byteLength(text)).toBeLessThanOrEqual(BUDGET);
  expect(Buffer.byteLength(text)).toBeGreaterThan(BUDGET - 16);
  expect(text).toMatch(
    /Row 0 [^]*Characters \d+ to \d+ of \d+ are left out.*read_tool_output with the id media_[^]*Row 2499 /,
  );
  expect(text).not.toMatch(/\uFFFD|\p{Surrogate}/u);
});

test("a small window gets a quarter of itself, and the model can page through the rest", async () => {
  // The pages do not fit the window together, so each is taken as the model first sees it.
  const results = [];
  const script = (body, position) => {
    if (position === 0) return calling("get");
    if (!body.tools || body.tool_choice === "none") return { text: "A summary." };
    results.push(resultsIn(body).at(-1));
    const offset = position === 1 ? 0 : /Continue at offset (\d+)/.exec(results.at(-1))?.[1];
    return offset === undefined ? DONE : read({ id: idIn(model.requests[1]), offset });
  };
  const { gateway, model } = await startWithTools(script, { get: () => PAGE }, {
    upstream: { contextWindow: 4096 },
  });
  const [first, ...reads] = itemsOf((await gateway.stream()).response, "mcp_call");

  expect(first.output).toBe(PAGE);
  expect(reads[0]).toMatchObject({
    server_label: "sluice",
    name: "read_tool_output",
    status: "completed",
  });
  expect(Math.max(...results.map((text) => Buffer.byteLength(text)))).toBeLessThanOrEqual(3072);
  expect(results.slice(1).map((page) => page.replace(/\n\[Characters .*$/, "")).join("")).toBe(
    PAGE,
  );
});

test("a result that the client sends back is cut the same way each time, and can be searched", async () => {
  const { gateway, model } = await startWithTools(
    (body, position) => position === 1 ? read({ id: idIn(body), search: "ROW 1500 " }) : DONE,
    { get: () => "" },
  );
  const input = [USER, {
    type: "mcp_call",
    id: "mcp_1",
    server_label: "s",
    name: "get",
    arguments: "{}",
    output: PAGE,
  }, USER];
  await gateway.stream({ input });
  await gateway.stream({ input });
  expect(model.requests[1]).toEqual(model.requests[0]);
  expect(resultsIn(model.requests[0])[0]).not.toContain("Row 1500 ");
  expect(resultsIn(model.requests[2])[1]).toMatch(
    /^\[At offset \d+\][^]*Row 1500 [^]*No more matches/,
  );
});

test("another tenant's id reads like one that never existed", async () => {
  const script = [calling("get"), DONE];
  const { gateway, model } = await startWithTools(script, { get: () => PAGE }, {
    apiKeys: { ann: "a", bob: "b" },
  });
  await gateway.stream({}, { authorization: "Bearer a" });
  for (const [key, status] of [["b", "failed"], ["a", "completed"]]) {
    script.push(read({ id: idIn(model.requests[1]) }), DONE);
    const { response } = await gateway.stream({}, { authorization: `Bearer ${key}` });
    expect(itemsOf(response, "mcp_call")[0].status).toBe(status);
  }
});

test("read_tool_output is offered only beside gateway tools, and is renamed if a client's tool has its name", async () => {
  const plain = await startWithModel([DONE]);
  await plain.gateway.stream({ tools: [functionTool("f")] });
  expect(toolNamesIn(plain.model.requests[0])).toEqual(["f"]);

  const { gateway, model } = await startWithTools([DONE], { get: () => "" });
  await gateway.stream({ tools: [functionTool("read_tool_output")] });
  expect(toolNamesIn(model.requests[0])).toEqual([
    "read_tool_output",
    "s__get",
    "sluice__read_tool_output",
  ]);
});

describe("reading", () => {
  test.each([
    [{ offset: -5 }, "a🌊b\n[Characters 0 to 4 of 4. That is the end.]"],
    [{ offset: 2 }, "🌊b\n[Characters 1 to 4 of 4. That is the end.]"],
    [{ offset: 99 }, "\n[Characters 4 to 4 of 4. That is the end.]"],
    [{ search: ".*" }, "[No match for '.*' from offset 0.]"],
  ])(
    "with %j",
    (args, expected) => expect(readLongText("a🌊b", args, textBudget(1024))).toBe(expected),
  );

  test("a search with many matches says where to continue", () => {
    const found = readLongText(PAGE, { search: "row" }, textBudget(1024));
    expect(Buffer.byteLength(found)).toBeLessThanOrEqual(1024);
    expect(PAGE.startsWith("Row", Number(/again from offset (\d+)/.exec(found)[1]))).toBe(true);
  });
});
