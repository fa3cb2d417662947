import { Stream } from "effect";
import { describe, expect, test } from "vitest";
import { readToolResult } from "../../src/domain/tools/result.ts";
import { withStructuredText } from "../../src/domain/tools/structured_content.ts";
import { resultText } from "../../src/domain/tools/spooled_result.ts";
import { itemsOf } from "../support/gateway.ts";
import { calling, DONE, runStdioCalls, startWithTools } from "../support/mcp.ts";
import { APIS, resultsIn } from "../support/model.ts";

const [BREST, CORK] = [{ name: "Brest", depth: 9 }, { name: "Cork", depth: 12.5 }];
const DATA = { count: 2, harbours: [BREST, CORK] };
const JSON_DATA = JSON.stringify(DATA);
const IMAGE = { type: "image", data: "aGFyYm91cg==", mimeType: "image/png" };
const LOG = "The tide turned at noon, and the fleet left the harbour an hour later. ".repeat(2);

const pretty = (value) => JSON.stringify(value, null, 2);
const textBlock = (text) => ({ type: "text", text });
const resultOf = (content, structuredContent) => ({
  content: content.map((block) => typeof block === "string" ? textBlock(block) : block),
  structuredContent,
});

/** The texts that are added to a result. */
const added = (content, structured) =>
  withStructuredText(readToolResult(resultOf(content, structured), 128)).blocks
    .slice(content.length).map(({ text }) => text);

test.each([
  ["the same JSON", [JSON_DATA], DATA],
  ["other formatting", ['{ "depth": 9.0,\n "name": "Br\\u0065st" }'], BREST],
  ["JSON after a summary", ["2 harbours found", pretty(DATA)], DATA],
  ["JSON in a fence", [`Found [2]:\n\`\`\`json\n${pretty(DATA)}\n\`\`\``], DATA],
  ["JSON cut into two blocks", [JSON_DATA.slice(0, 20), JSON_DATA.slice(20)], DATA],
  ["JSON with more in it", [pretty({ ok: true, data: DATA })], DATA],
  ["JSON with more fields", [pretty({ ok: true, ...DATA })], DATA],
  ["JSON on each line", [`${JSON.stringify(BREST)}\n${JSON.stringify(CORK)}`], {
    a: [BREST, CORK],
  }],
  ["a wrapped string", ["Low tide\n"], { result: "Low tide\n" }],
  ["a wrapped number", ["21.0"], { result: 21 }],
  ["a wrapped boolean", ["false"], { result: false }],
  ["a wrapped list", [pretty([BREST, CORK])], { result: [BREST, CORK] }],
  ["a block for each item", [pretty(BREST), "a", "1"], { result: [BREST, null, ["a", 1]] }],
  ["a block for each field", ["Found", pretty([BREST])], { summary: "Found", rows: [BREST] }],
  ["the blocks themselves", ["Map", IMAGE], { content: [textBlock("Map"), IMAGE] }],
  ["nothing", ["Done"], {}],
])("nothing is added when the text holds %s", (_, content, structured) => {
  expect(added(content, structured)).toEqual([]);
});

test.each([
  ["a summary", ["2 harbours found"], DATA],
  ["a part", [pretty(BREST)], DATA],
  ["another value", [pretty({ ...BREST, depth: 8 })], BREST],
  ["values without their names", ["0"], { errors: 0, warnings: 0 }],
  ["no word of an empty list", ["Searched"], { result: [] }],
  ["only a field of something like a block", ["Map"], { ...textBlock("Map"), scale: 5 }],
])("the data is added when the text holds %s", (_, content, structured) => {
  expect(added(content, structured)).toEqual([JSON.stringify(structured)]);
});

test("a long text or an image that the data repeats is not repeated", () => {
  expect(added([LOG, IMAGE], { log: LOG, map: IMAGE.data, exit: 1 }))
    .toEqual(['{"log":"[shown above]","map":"[attached]","exit":1}']);
});

describe("in a response", () => {
  const SEEN = `2 harbours found\n${JSON_DATA}`;
  const start = (result, config) =>
    startWithTools([calling("find"), DONE, DONE], { find: () => result }, config);
  const summary = resultOf(["2 harbours found"], DATA);

  test.each(APIS.flatMap((api) => [[api, true], [api, false]]))(
    "a %s model sees the data now and on the next turn, with store: %s",
    async (api, store) => {
      const { gateway, model } = await start(summary, { api, server: { attach: false } });
      const tools = [{ type: "mcp", server_label: "s", require_approval: "never" }];
      const { id, output } = await gateway.create({ store, tools });
      const items = output.filter(({ type }) => type !== "reasoning");
      const input = [{ role: "user", content: "hi" }, ...items, { role: "user", content: "And?" }];
      await gateway.create({ tools, ...store ? { previous_response_id: id } : { store, input } });
      expect(model.requests.slice(1).map(resultsIn)).toEqual([[SEEN], [SEEN]]);
    },
  );

  test("the data of a failure reaches the model and the client", async () => {
    const { gateway, model } = await start({ ...summary, isError: true });
    const [{ error }] = itemsOf(await gateway.create(), "mcp_call");
    expect(error.content[0].text).toBe(SEEN);
    expect(resultsIn(model.requests[1])[0]).toContain(SEEN);
  });

  test("it is cut to the text budget, and can be read back", async () => {
    const rows = Array.from({ length: 5000 }, (_, id) => ({ id, ...BREST }));
    const { gateway, model } = await start(resultOf(["5000 rows"], { rows }), {
      limits: { resultText: 2000 },
    });
    await gateway.create();
    const [seen] = resultsIn(model.requests[1]);
    expect(seen).toMatch(/^5000 rows\n\{"rows".*call read_tool_output.*"id":4999/s);
    expect(seen.length).toBeLessThanOrEqual(2000);
  });

  test("a stage that changes only text blocks changes the data too", async () => {
    const hide = (block) => ({ ...block, text: block.text.replace("Brest", "[hidden]") });
    const afterExecute = Stream.map((event) =>
      event._tag === "Returned"
        ? { ...event, result: { ...event.result, blocks: event.result.blocks.map(hide) } }
        : event
    );
    const { gateway, model } = await start(summary, { options: { afterExecute } });
    await gateway.create();
    expect(resultsIn(model.requests[1])).toEqual([SEEN.replace("Brest", "[hidden]")]);
  });
});

describe("the other parts of a result", () => {
  const textOf = (...content) => resultText(readToolResult({ content }, 128));
  const resource = (name) => ({
    type: "resource",
    resource: { uri: `file:///${name}`, text: name },
  });

  test("a link keeps its description, and each embedded resource its address", () => {
    const link = { type: "resource_link", uri: "file:///a", name: "a", description: "Tide tables" };
    expect(textOf(link)).toBe("[a](file:///a)\nTide tables");
    expect(textOf(resource("a"))).toBe("[Resource](file:///a)\na");
    expect(textOf(resource("a"), resource("b")))
      .toBe("[Resource](file:///a)\na\n[Resource](file:///b)\nb");
  });

  test("an old server's toolResult is read", async () => {
    const { gateway } = await startWithTools([calling("old"), DONE], {
      old: () => ({ toolResult: DATA }),
    });
    expect(itemsOf(await gateway.create(), "mcp_call")).toMatchObject([{ output: JSON_DATA }]);
  });

  const ERROR = { code: -32602, message: "Invalid params", data: { field: "days" } };
  const EXPLAINED = [{ error: { code: -32602, message: 'Invalid params\n{"field":"days"}' } }];

  test("an error keeps its data over HTTP", async () => {
    const fail = () => Promise.reject(Object.assign(new Error(), ERROR));
    const { gateway } = await startWithTools([calling("fail"), DONE], { fail });
    expect(itemsOf(await gateway.create(), "mcp_call")).toMatchObject(EXPLAINED);
  });

  test("an error keeps its data over stdio", async () => {
    const lines = `{"jsonrpc":"2.0","id":ID,"error":${JSON.stringify(ERROR)}}`;
    expect((await runStdioCalls([["write", { lines }]])).items).toMatchObject(EXPLAINED);
  });
});
