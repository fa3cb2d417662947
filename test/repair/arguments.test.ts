import { expect, test } from "vitest";
import { correctArguments } from "../../src/domain/repair/arguments.ts";
import { itemsOf, mcpTool } from "../support/gateway.ts";
import { startWithTools, thenAnswer } from "../support/mcp.ts";
import { TIDES } from "./support.ts";

const TOOLS = { tides: { inputSchema: TIDES, run: () => "Low at six." } };

const corrected = (text, schema = TIDES) => {
  const names = [];
  return [correctArguments(text, schema, ({ name }) => names.push(name)), ...names];
};

test.each([
  ["{'port': 'Leith', 'exact': True}", '{"port":"Leith","exact":true}', "argument_syntax"],
  ['{port: "Leith",}', '{"port":"Leith"}', "argument_syntax"],
  ['{"port":"two\nlines"}', '{"port":"two\\nlines"}', "argument_syntax"],
  [
    '{"arguments":{"days":7301234567890123457}}',
    '{"days":7301234567890123457}',
    "nested_arguments",
  ],
  ['{"input":"{\\"port\\": \\"Leith\\"}"}', '{"port": "Leith"}', "nested_arguments"],
])("%j has one reading", (text, meant, name) => {
  expect(corrected(text)).toEqual([meant, name]);
});

test.each([
  ["{'port': 'Leith'"],
  ['{"port":"Leith",'],
  ['{"port":"C:\\Users"}'],
  ['{"port": Leith}'],
  ['{"arguments":"Leith"}'],
  ['{"arguments":{"harbour":"Leith"}}'],
  ['{"arguments":{"port":"Leith"},"days":2}'],
  ['{"input":{"port":"Leith"}}', { properties: { ...TIDES.properties, input: {} } }],
  ['{"input":{"port":"Leith"}}', { ...TIDES, additionalProperties: true }],
])("%j is left alone", (text, schema) => {
  expect(corrected(text, schema)).toEqual([text]);
});

const start = (call, options, turn) =>
  startWithTools(thenAnswer({ calls: [call], ...turn }), TOOLS, options);
const LOOSE = { name: "s__tides", arguments: "{'arguments': {'port': 'Leith', 'days': '2'}}" };

test("the tool runs once with the corrected arguments, which are also what is approved", async () => {
  const { gateway, mcp } = await start(LOOSE);
  const { response } = await gateway.stream({
    tools: [mcpTool("s", { require_approval: "always" })],
  });
  expect(itemsOf(response, "mcp_approval_request"))
    .toMatchObject([{ arguments: '{"port":"Leith","days":2}' }]);
  expect(mcp.calls).toEqual([]);
  await gateway.stream();
  expect(mcp.calls.map(({ args }) => args)).toEqual([{ port: "Leith", days: 2 }]);
});

test("nothing runs with repairs off, or in a turn that was cut off", async () => {
  for (const [options, turn] of [[{ upstream: { repair: false } }], [{}, { cutOff: true }]]) {
    const { gateway, mcp } = await start(LOOSE, options, turn);
    await gateway.stream();
    expect(mcp.calls).toEqual([]);
  }
});

test("Kimi's id for a call is taken as the tool's name", async () => {
  const { gateway, mcp } = await start({
    name: "functions.s__tides:0",
    arguments: { port: "Leith" },
  });
  await gateway.stream();
  expect(mcp.calls.map(({ args }) => args)).toEqual([{ port: "Leith" }]);
});
