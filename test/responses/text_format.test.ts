import { describe, expect, test } from "vitest";
import { answerOf, functionTool, itemsOf, startWithModel, typesOf } from "../support/gateway.ts";
import { calling, startWithTools } from "../support/mcp.ts";
import { APIS, heldTurn, resultsIn, toolNamesIn } from "../support/model.ts";

const TOOLS = { tide: () => "low" };
const schema = {
  type: "object",
  properties: { tide: { $ref: "#/$defs/level" } },
  required: ["tide"],
  additionalProperties: false,
  $defs: { level: { enum: ["low", "high"] } },
};
const text = { format: { type: "json_schema", name: "report", schema, strict: true } };
const LOW = '{"tide":"low"}';

const hasGrammar = (body) => (body.response_format ?? body.text?.format) !== undefined;

/** A server whose grammar forbids calls. Without one, its model writes `draft` after the result. */
const constrained = (draft, call = calling("tide")) => (body) => {
  const [result] = resultsIn(body);
  if (hasGrammar(body)) return { text: result === undefined ? '{"tide":"high"}' : LOW };
  return result === undefined ? call : { text: draft };
};

describe.each(APIS)("text.format with tools, on a %s server", (api) => {
  test("lets the tool run, and takes an answer that follows the format", async () => {
    const { gateway, model, mcp } = await startWithTools(constrained(LOW), TOOLS, { api });
    const { response } = await gateway.stream({ text });
    expect([answerOf(response), mcp.calls.length, model.requests.length]).toEqual([LOW, 1, 2]);
    expect(JSON.stringify(model.requests[0])).toContain("#/$defs/level");
  });

  test.each([
    "The tide is low.",
    `\`\`\`json\n${LOW}\n\`\`\``,
    '{"tide":"ebbing"}',
    '{"tide":"low","more":1}',
    " ",
  ])("asks again with the grammar after %j", async (draft) => {
    const { gateway, model, mcp } = await startWithTools(constrained(draft), TOOLS, { api });
    const { response } = await gateway.stream({ text });
    expect([response.status, answerOf(response), mcp.calls.length]).toEqual(["completed", LOW, 1]);
    expect(model.requests.map(hasGrammar)).toEqual([false, false, true]);
    expect(toolNamesIn(model.requests[2])).toEqual([]);
  });

  test("leaves out the words beside a call, which a client would parse", async () => {
    const call = { text: "Let me look.", calls: [{ name: "f" }] };
    const { gateway } = await startWithModel(constrained("Low.", call), { api });
    const request = { text, tools: [functionTool("f")] };
    const { response: first } = await gateway.stream(request);
    expect(typesOf(first.output)).toEqual(["function_call"]);

    const { call_id } = first.output[0];
    const { response } = await gateway.stream({
      ...request,
      previous_response_id: first.id,
      input: [{ type: "function_call_output", call_id, output: "low" }],
    });
    expect(answerOf(response)).toBe(LOW);
  });
});

test.each([[LOW, 2], ["[1]", 3]])("json_object with the draft %s", async (draft, calls) => {
  const { gateway, model } = await startWithTools(constrained(draft), TOOLS);
  const response = await gateway.create({ text: { format: { type: "json_object" } } });
  expect([answerOf(response), model.requests.length]).toEqual([LOW, calls]);
});

test.each([
  ["a pattern that backtracks", { properties: { tide: { pattern: "^(a+)+$" } } }],
  ["a reference to nothing", { $ref: "#/$defs/absent" }],
  ["a reference to itself", { $ref: "#" }],
])("a schema with %s is left to the server", async (_, odd) => {
  const draft = JSON.stringify({ tide: `${"a".repeat(64)}!` });
  const { gateway } = await startWithTools(constrained(draft), TOOLS);
  const response = await gateway.create({ text: { format: { ...text.format, schema: odd } } });
  expect(answerOf(response)).toBe(LOW);
});

test("a draft that is cut off reaches the client as incomplete", async () => {
  const { gateway } = await startWithTools([{ text: '{"tide":', cutOff: true }], TOOLS);
  const { response } = await gateway.stream({ text });
  expect(response.status).toBe("incomplete");
  expect(itemsOf(response, "message")).toMatchObject([{ status: "incomplete" }]);
});

test.each([
  ["no tools", {}, {}],
  ["tool_choice none", { tools: [functionTool("f")], tool_choice: "none" }, {}],
  ["a server that takes both", { tools: [functionTool("f")] }, { profile: "openai" }],
])("with %s the format is sent at once, and the answer streams", async (_, request, upstream) => {
  const { turn, release } = heldTurn('{"tide":', '"low"}');
  const { gateway, model } = await startWithModel([turn], { upstream });
  const http = await gateway.post({ ...request, text, stream: true });
  let body = "";
  for await (const piece of http.body.pipeThrough(new TextDecoderStream())) {
    if ((body += piece).includes("output_text.delta")) release();
  }
  expect(body).toContain("response.completed");
  expect(model.requests.map(hasGrammar)).toEqual([true]);
});
