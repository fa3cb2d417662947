import { Ajv2020 } from "ajv/dist/2020.js";
import { FastCheck as fc } from "effect";
import { describe, expect, test } from "vitest";
import { coerceArguments } from "../../src/domain/repair/argument_types.ts";
import { itemsOf, mcpTool, scrape } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";

const [integer, number, boolean, string, nothing] = [
  "integer",
  "number",
  "boolean",
  "string",
  "null",
]
  .map((type) => ({ type }));
const listOf = (items) => ({ type: "array", items });
const objectOf = (properties, more = {}) => ({ type: "object", properties, ...more });

const $defs = {
  "a/b c": integer,
  tree: objectOf({ size: integer, children: listOf({ $ref: "#/$defs/tree" }) }),
  loop: { anyOf: [{ $ref: "#/$defs/loop" }, integer] },
};

/** What becomes of the required parameter `x`. */
const coerce = (schema, json) =>
  coerceArguments(`{"x":${json}}`, objectOf({ x: schema }, { required: ["x"], $defs })).slice(
    5,
    -1,
  );

const variant = (kind, value) => objectOf({ kind: { const: kind }, value });

test.each([
  ['"5"', "5", integer],
  ['"-2.50"', "-2.50", number],
  ['"7301234567890123457"', "7301234567890123457", integer],
  ["5.0", "5", integer],
  ['"5.0"', "5", integer],
  ['"true"', "true", boolean],
  ['"False"', "false", boolean],
  ['"None"', "null", { anyOf: [integer, nothing] }],
  ['"null"', "null", { ...integer, nullable: true }],
  ['"5"', "5", { type: ["integer", "null"] }],
  ['"5"', "5", { anyOf: [integer, number, listOf(integer)] }],
  ['"5"', "5", { oneOf: [integer, { enum: ["auto"] }] }],
  ['"5"', "5", { allOf: [{ type: ["string", "integer"] }, number] }],
  ['"5"', "5", { $ref: "#/$defs/a~1b%20c" }],
  ['"2"', "2", { enum: [1, 2] }],
  ["1.10", '"1.10"', string],
  ["true", '"true"', { enum: ["true", "false"] }],
  [`"['a', 'b']"`, '["a","b"]', listOf(string)],
  ['"red"', '["red"]', listOf(string)],
  ['"[\\"1\\", 2]"', "[1,2]", listOf(integer)],
  ['"{\\"a\\":\\"true\\",\\"b\\":1.0}"', '{"a":true,"b":1.0}', objectOf({ a: boolean })],
  ['["1","1","true"]', '[1,"1",true]', { prefixItems: [integer, string], items: boolean }],
  ['["1","true"]', "[1,true]", { items: [integer], additionalItems: boolean }],
  ['{"__proto__":"1"}', '{"__proto__":1}', { additionalProperties: integer }],
  ['{"children":[{"size":"1"}]}', '{"children":[{"size":1}]}', { $ref: "#/$defs/tree" }],
  ['{"a":null,"b":"None"}', "{}", objectOf({ a: string, b: integer })],
  ['{"a":"007","b":"7"}', '{"a":"007","b":7}', objectOf({ a: integer, b: integer })],
  ['{"kind":"n","value":"1"}', '{"kind":"n","value":1}', {
    oneOf: [variant("s", string), variant("n", integer)],
  }],
])("%s becomes %s for %j", (written, meant, schema) => {
  expect(coerce(schema, written)).toBe(meant);
});

test.each([
  ...['"007"', '"5.5"', "5.5", '""', '"1,000"', '"0x10"', '"+5"', '"5 m"', "true", "null", "[5]"]
    .map((json) => [json, integer]),
  ...['"yes"', '"1"', "1", '""'].map((json) => [json, boolean]),
  ...['"{\\"a\\":1}"', '"5"', '"null"', '{"a":1}', "false"].map((json) => [json, string]),
  ...['"a,b"', '"a b"', '"[1,"', '""', '"null"'].map((json) => [json, listOf(string)]),
  ['"NaN"', number],
  ["5.0", number],
  ["[1,2]", listOf(listOf(integer))],
  ['"[1]"', objectOf({})],
  ['"5"', {}],
  ['"5"', true],
  ['"5"', { type: "text" }],
  ['"5"', { type: ["integer", "string"] }],
  ['"5"', { anyOf: [integer, { ...string, pattern: "^a$" }] }],
  ['"5"', { $ref: "https://schemas.example/integer" }],
  ['"5"', { $ref: "#/$defs/%" }],
  ['"5"', { $ref: "#/$defs/loop" }],
  ['{"a":null,"b":"None"}', objectOf({ a: { type: ["string", "null"] }, b: string })],
  ["{}", { required: [{ toString: 1 }] }],
  ['{"a":null}', { additionalProperties: string }],
  ['{"a":"1"}', { patternProperties: { "^a": string }, additionalProperties: integer }],
  ['{"a":"1","b":"1"}', { anyOf: [objectOf({ a: integer }), objectOf({ b: integer })] }],
])("%s stays for %j", (written, schema) => {
  expect(coerce(schema, written)).toBe(written);
});

test("arguments that were cut off stay as they are", () => {
  expect(coerceArguments('{"x":"5"', objectOf({ x: integer }))).toBe('{"x":"5"');
});

test("a schema that would take exponential time changes nothing", () => {
  const either = { anyOf: [1, 2].map(() => objectOf({ x: { $ref: "#" }, n: integer })) };
  const nested = (depth) => '{"x":'.repeat(depth) + '{"n":"1"}' + "}".repeat(depth);
  expect(coerceArguments(nested(3), either)).toContain('{"n":1}');
  expect(coerceArguments(nested(60), either)).toBe(nested(60));
  const choices = Array.from({ length: 60 }, () => ({ anyOf: [integer, number] }));
  expect(coerce({ allOf: choices }, '"5"')).toBe('"5"');
});

test("a long list is within the bounds", () => {
  const rows = (id) => JSON.stringify(Array.from({ length: 20_000 }, () => ({ id })));
  const schema = listOf(objectOf({ id: { anyOf: [integer, nothing] } }));
  expect(coerce(schema, rows("1")) === rows(1)).toBe(true);
});

test("arguments that fit their schema pass digit for digit, and a repair is final", () => {
  const names = fc.constantFrom("a", "b");
  const { schema, json } = fc.letrec((tie) => ({
    schema: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(integer, number, boolean, string, nothing, true, { enum: [5, "true"] }),
      tie("schema").map(listOf),
      fc.dictionary(names, tie("schema")).map((properties) => objectOf(properties)),
      fc.tuple(fc.constantFrom("anyOf", "oneOf", "allOf"), tie("schema"), tie("schema"))
        .map(([keyword, ...parts]) => ({ [keyword]: parts })),
    ),
    json: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("5", "1.10", "-0", "1e3", "7301234567890123457", "true", "null"),
      tie("json").map((text) => JSON.stringify(text)),
      fc.array(tie("json"), { maxLength: 2 }).map((items) => `[${items.join(", ")}]`),
      fc.tuple(names, tie("json")).map(([name, text]) => `{ "${name}": ${text} }`),
    ),
  }));
  const ajv = new Ajv2020({ strict: false, validateSchema: false, code: { optimize: false } });
  const seen = { fitting: 0, repaired: 0 };
  fc.assert(
    fc.property(schema, fc.array(json, { minLength: 20 }), (x, texts) => {
      const fits = ajv.compile(x);
      for (const text of texts) {
        const result = coerce(x, text);
        if (fits(JSON.parse(text))) {
          seen.fitting++;
          expect(result).toBe(text);
        } else if (result !== text) seen.repaired++;
        expect(coerce(x, result)).toBe(result);
      }
    }),
    { seed: 1, numRuns: 200 },
  );
  expect(Math.min(seen.fitting, seen.repaired)).toBeGreaterThan(100);
});

describe("in a response", () => {
  const inputSchema = objectOf({ days: integer, metric: boolean, note: string });
  const WRITTEN = { days: "5", metric: "true", note: "[1]" };
  const MEANT = { days: 5, metric: true, note: "[1]" };
  const start = (config) =>
    startWithTools([calling(["tides", WRITTEN]), DONE], {
      tides: { inputSchema, run: () => "Low" },
    }, config);

  test("the tool, the client and the model get the corrected call, and it is counted", async () => {
    const { gateway, mcp, model } = await start();
    // Test files share their process, and so its metrics.
    const count = async () =>
      Object.entries(await scrape(gateway)).filter(([name]) => name.includes("argument_types"))
        .reduce((sum, [, value]) => sum + value, 0);
    const before = await count();
    const { response } = await gateway.stream();
    expect(mcp.calls).toMatchObject([{ args: MEANT }]);
    expect(itemsOf(response, "mcp_call")).toMatchObject([{ arguments: JSON.stringify(MEANT) }]);
    const [call] = model.requests[1].messages.flatMap(({ tool_calls = [] }) => tool_calls);
    expect(JSON.parse(call.function.arguments)).toEqual(MEANT);
    await expect.poll(count).toBe(before + 1);
  });

  test("what is approved is what runs", async () => {
    const { gateway, mcp } = await start({ server: { attach: false } });
    const tools = [mcpTool("s", { require_approval: "always" })];
    const first = await gateway.create({ tools });
    const [asked] = itemsOf(first, "mcp_approval_request");
    expect([JSON.parse(asked.arguments), mcp.calls]).toEqual([MEANT, []]);
    const input = [{ type: "mcp_approval_response", approval_request_id: asked.id, approve: true }];
    await gateway.create({ tools, input, previous_response_id: first.id });
    expect(mcp.calls).toMatchObject([{ args: MEANT }]);
  });

  test("repair: false leaves the call as it came", async () => {
    const { gateway, mcp } = await start({ upstream: { repair: false } });
    await gateway.create();
    expect(mcp.calls).toMatchObject([{ args: WRITTEN }]);
  });
});
