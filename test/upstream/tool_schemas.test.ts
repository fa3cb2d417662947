import { FastCheck as fc } from "effect";
import { describe, expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../src/domain/json.ts";
import { upstreamDefinition } from "../../src/domain/protocols/schemas/mod.ts";
import { functionTool } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { startRefusing, toolsIn } from "./refusing_model.ts";

const rewrite = (adaptation, parameters) =>
  upstreamDefinition({ name: "f", description: "Does it.", parameters }, {
    profile: { adaptations: [adaptation].flat() },
  });
const object = (properties, rest = {}) => ({ type: "object", properties, ...rest });
const property = (adaptation, schema, rest) =>
  rewrite(adaptation, object({ p: schema }, rest)).parameters.properties.p;
const said = (keywords) => `JSON Schema: ${JSON.stringify(keywords)}`;

const FOR_GEMINI = ["plain_schemas", "typed_schemas"];
const STRING = { type: "string" };
const INTEGER = { type: "integer" };

describe("the top of a schema", () => {
  test("that is a union has every property, and requires those that all require", () => {
    const open = object({ op: { const: "open" }, path: STRING }, { required: ["op", "path"] });
    const close = object({ op: { const: "close" }, id: INTEGER }, { required: ["op", "id"] });
    expect(
      rewrite("flat_root_schemas", { oneOf: [{ $ref: "#/$defs/open" }, close], $defs: { open } }),
    )
      .toEqual({
        description: `Does it. ${said({ oneOf: [open, close] })}`,
        parameters: object(
          { op: { anyOf: [{ const: "open" }, { const: "close" }] }, path: STRING, id: INTEGER },
          { required: ["op"] },
        ),
      });
  });

  test.each([
    ["an allOf", { allOf: [object({ a: STRING }), object({ b: STRING }, { required: ["b"] })] }],
    ["a $ref", {
      $ref: "#/definitions/x",
      definitions: { x: object({ a: STRING, b: STRING }, { required: ["b"] }) },
    }],
    [
      "a list of types",
      object({ a: STRING, b: STRING }, { type: ["object", "null"], required: ["b"] }),
    ],
  ])("that is %s becomes one object", (_, schema) => {
    expect(rewrite("flat_root_schemas", schema)).toEqual({
      description: "Does it.",
      parameters: object({ a: STRING, b: STRING }, { required: ["b"] }),
    });
  });
});

describe("a reference", () => {
  test("is replaced by its target, under the words beside it", () => {
    const $defs = { "a/b c": { type: "string", description: "General." } };
    expect(
      property("inline_schema_refs", { $ref: "#/$defs/a~1b%20c", description: "Mine." }, { $defs }),
    )
      .toEqual({ type: "string", description: "Mine." });
  });

  test("to itself is shown once, and the tool's description has the definition", () => {
    const $ref = "#/$defs/node";
    const $defs = { node: object({ name: STRING, next: { $ref } }) };
    expect(rewrite("inline_schema_refs", object({ p: { $ref } }, { $defs }))).toEqual({
      description: `Does it. ${said({ $defs })}`,
      parameters: object({
        p: object({ name: STRING, next: object({}, { description: said({ $ref }) }) }),
      }),
    });
  });

  test.each(["inline_schema_refs", "basic_schemas", "plain_schemas"])(
    "that doubles at each of 60 levels leaves a small schema under %s",
    (adaptation) => {
      const next = (level) => level < 60 ? { $ref: `#/$defs/${level + 1}` } : STRING;
      const levels = Array.from({ length: 61 }, (_, at) => object({ a: next(at), b: next(at) }));
      const schema = object({ p: { $ref: "#/$defs/0" } }, { $defs: { ...levels } });
      const rewritten = rewrite(adaptation, schema);
      expect(JSON.stringify(rewritten).length).toBeLessThan(6 * JSON.stringify(schema).length);
      expect(Object.keys(rewritten.parameters.properties.p.properties.a.properties)).toEqual([
        "a",
        "b",
      ]);
    },
  );
});

test.each([
  [true, {}],
  [false, undefined],
  [{ const: "x" }, { type: "string", enum: ["x"] }],
  [{ oneOf: [STRING, INTEGER] }, { anyOf: [STRING, INTEGER] }],
  [{ allOf: [STRING], description: "Name." }, { ...STRING, description: "Name." }],
  [{ ...STRING, required: true }, { ...STRING, description: said({ required: true }) }],
  [
    { ...INTEGER, description: "Size.", minimum: 1, default: 5 },
    { ...INTEGER, description: `Size. ${said({ minimum: 1, default: 5 })}` },
  ],
])("for Ollama, %j becomes %j", (schema, expected) => {
  expect(property("basic_schemas", schema)).toEqual(expected);
});

test.each([
  [{ type: ["null", "integer"] }, { ...INTEGER, description: said({ type: ["null", "integer"] }) }],
  [{ enum: [1, 2] }, { type: "number", description: said({ enum: [1, 2] }) }],
  [{ prefixItems: [INTEGER] }, {
    type: "array",
    items: INTEGER,
    description: said({ prefixItems: [INTEGER] }),
  }],
  [{ type: "array" }, { type: "array", items: STRING }],
  [{ description: "Any." }, { ...STRING, description: "Any." }],
  [object({}, { additionalProperties: false, $schema: "x" }), object({})],
  [
    { anyOf: [{ const: "a" }, { const: "b" }] },
    { ...STRING, enum: ["a", "b"], description: said({ anyOf: [{ const: "a" }, { const: "b" }] }) },
  ],
])("for Gemini, %j becomes %j", (schema, expected) => {
  expect(property(FOR_GEMINI, schema)).toEqual(expected);
});

test("a value of any type stays so, unless the server demands a type", () => {
  expect([true, {}, { type: "array" }].map((schema) => property("plain_schemas", schema)))
    .toEqual([{}, {}, { type: "array", items: {} }]);
});

test("unions inside unions are described once, and not again at each level", () => {
  const nested = (depth) =>
    depth === 0 ? { const: "leaf" } : { anyOf: [object({ a: nested(depth - 1) }), STRING] };
  expect(JSON.stringify(property("plain_schemas", nested(10))).match(/leaf/g)).toHaveLength(2);
});

test("a rewrite keeps a long number's digits, and properties that are named like keywords", () => {
  const text =
    '{"properties":{"$ref":{"maximum":9223372036854775807},"__proto__":{"type":"string"}}}';
  expect(stringifyJson(rewrite("basic_schemas", parseJson(text)).parameters.properties)).toBe(
    '{"$ref":{"description":"JSON Schema: {\\"maximum\\":9223372036854775807}"},"__proto__":{"type":"string"}}',
  );
});

describe("any schema, however malformed,", () => {
  const junk = fc.jsonValue({ maxDepth: 1 });
  const { schema } = fc.letrec((tie) => {
    const inner = fc.oneof({ maxDepth: 3 }, junk, fc.boolean(), tie("schema"), tie("schema"));
    const list = fc.oneof(fc.array(inner, { maxLength: 2 }), junk);
    const named = fc.oneof(
      fc.dictionary(fc.constantFrom("a", "b"), inner, { noNullPrototype: true }),
      junk,
    );
    const type = fc.constantFrom("object", "array", "string", ["integer", "null"], 5);
    const $ref = fc.constantFrom("#", "#/$defs/a", "#/properties/b", "#/nowhere", "other.json", 5);
    const keywords = {
      type,
      $ref,
      properties: named,
      $defs: named,
      items: fc.oneof(inner, list),
      anyOf: list,
      oneOf: list,
      allOf: list,
      required: junk,
      enum: junk,
      const: junk,
      description: junk,
    };
    return { schema: fc.record(keywords, { requiredKeys: [], noNullPrototype: true }) };
  });
  const isString = (value) => typeof value === "string";
  const isStrings = (value) => Array.isArray(value) && value.every(isString);
  const conforms = (checks) => (schema) =>
    schema?.constructor === Object &&
    Object.entries(schema).every(([keyword, value]) => checks[keyword]?.(value));
  const common = (isValid) => ({
    description: isString,
    required: isStrings,
    items: isValid,
    properties: (all) => Object.values(all).every(isValid),
  });
  const isBasic = (schema) =>
    conforms({
      ...common(isBasic),
      type: (type) => isString(type) || isStrings(type),
      enum: Array.isArray,
      anyOf: (all) => all.every(isBasic),
    })(schema);
  const isPlain = (schema) =>
    isString(schema.type) &&
    conforms({ ...common(isPlain), type: isString, enum: isStrings })(schema);

  test.each([["basic_schemas", isBasic], [FOR_GEMINI, isPlain]])(
    "has only what %s allows",
    (adaptation, isValid) =>
      fc.assert(
        fc.property(schema, (parameters) => {
          const rewritten = rewrite(adaptation, parameters).parameters;
          return rewritten.type === "object" && isValid(rewritten);
        }),
        { seed: 3, numRuns: 200 },
      ),
  );
});

test.each(APIS)("Ollama is recognised on its %s API, and sent what it can show", async (api) => {
  const models = [{ id: "m:latest", owned_by: "library" }];
  const { ask } = await startRefusing(() => false, { config: { api, models } });
  const schema = object({ p: { $ref: "#/$defs/p" } }, { $defs: { p: { const: "x" } } });
  const { sent } = await ask({ tools: [functionTool("f", schema)] });
  expect(sent.map((body) => toolsIn(body)[0].parameters))
    .toEqual([object({ p: { type: "string", enum: ["x"] } })]);
});
