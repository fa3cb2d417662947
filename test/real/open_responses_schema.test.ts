import { Ajv2020 } from "ajv/dist/2020.js";
import { describe, expect, test } from "vitest";
import { callTo } from "../support/codex.ts";
import { functionTool, startWithModel } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { recorded } from "./support/data.ts";

const [spec] = recorded("openresponses-2026-04-24.openapi.json");
const ajv = new Ajv2020({ strict: false, allErrors: true }).addSchema(spec, "spec");
const { content } = spec.paths["/responses"].post.responses[200];

/** The schema of each type of event, which gives clearer faults than their union. */
const EVENTS = new Map(content["text/event-stream"].schema.oneOf.map(({ $ref }) => [
  ajv.getSchema(`spec${$ref}`).schema.properties.type.enum[0],
  $ref,
]));

function faultsOf(value, reference) {
  if (reference === undefined) return [`${value.type} is not in the schema`];
  const validate = ajv.getSchema(`spec${reference}`);
  return validate(value) ? [] : validate.errors.map((e) => `${e.instancePath} ${e.message}`);
}
const bodyFaults = (body) => faultsOf(body, content["application/json"].schema.$ref);
const eventFaults = (
  events,
) => [...new Set(events.flatMap((event) => faultsOf(event, EVENTS.get(event.type))))];

const ADD = functionTool("add", { type: "object", properties: { a: { type: "number" } } });
const USAGE = { input: 5, output: 2 };

const CASES = {
  "text": [{}, { text: ["Hel", "lo."], usage: USAGE }],
  "text with no usage": [{}, { text: "Hello." }],
  "text that is cut off": [{ max_output_tokens: 16 }, { text: "Hel", cutOff: true }],
  "text with settings": [{
    instructions: "Be brief.",
    temperature: 0.2,
    metadata: { a: "b" },
    reasoning: { effort: "low" },
    text: { verbosity: "low", format: { type: "json_object" } },
    store: false,
  }, { text: "{}" }],
  "a call": [{ tools: [ADD] }, { ...callTo("add", { a: 1 }), usage: USAGE }],
  "a forced call to a strict function with no parameters": [{
    tools: [{ type: "function", name: "add", description: "Adds.", strict: true }],
    tool_choice: { type: "function", name: "add" },
  }, callTo("add")],
  "text and two calls": [{ tools: [ADD] }, {
    text: "Adding.",
    calls: [{ name: "add" }, { name: "add" }],
  }],
  "text after a call's output": [{
    tools: [ADD],
    input: [
      { role: "user", content: "Add." },
      { type: "function_call", call_id: "c", name: "add", arguments: "{}" },
      { type: "function_call_output", call_id: "c", output: "2" },
    ],
  }, { text: "Two." }],
};

describe.each(APIS)("from a %s upstream, the Open Responses schema accepts", (api) => {
  test.each(Object.entries(CASES))("%s", async (_, [request, turn]) => {
    const { gateway } = await startWithModel(() => turn, { api });
    const body = await gateway.create(request);
    expect(body.output).toHaveLength((turn.text ? 1 : 0) + (turn.calls?.length ?? 0));
    expect(bodyFaults(body)).toEqual([]);
    expect(eventFaults((await gateway.stream(request)).events)).toEqual([]);
    const socket = await connect(gateway);
    socket.send(request);
    const frames = await socket.take();
    expect(frames.at(-1).type).toBe(`response.${body.status}`);
    expect(eventFaults(frames)).toEqual([]);
  });
});

test("it accepts a WebSocket's warm-up and error", async () => {
  const socket = await connect((await startWithModel([])).gateway);
  expect(bodyFaults(await socket.create({ generate: false }))).toEqual([]);
  socket.send({ previous_response_id: "resp_none" });
  const [error] = await socket.take();
  expect(faultsOf(error, "#/components/schemas/WebSocketErrorEvent")).toEqual([]);
});

test("it refuses a missing field, a wrong type and an unknown event", async () => {
  const { gateway } = await startWithModel([callTo("add")]);
  const { events, response: { usage, ...body } } = await gateway.stream({ tools: [ADD] });
  expect(bodyFaults(body)).toEqual([" must have required property 'usage'"]);
  const output = [{ ...body.output[0], arguments: {} }];
  expect(bodyFaults({ ...body, usage, output })).toContain("/output/0/arguments must be string");
  expect(eventFaults([{ ...events[0], sequence_number: "0" }, { type: "new" }])).toHaveLength(2);
});
