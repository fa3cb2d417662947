import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { functionTool, itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { CONTEXT_WINDOW, startLlama } from "./support/llama.ts";

// The model's weights are random. It is llama-server's grammar that makes its calls valid.
const REQUEST = { model: "tiny", input: "hi", seed: 1, max_output_tokens: 1500 };

const objectOf = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

const CITY = objectOf({ city: { enum: ["Oslo", "Lima"] } });

const AWKWARD_SCHEMAS = [
  ["an unanchored pattern", { type: "string", pattern: "[a-z]+" }],
  ["a `true` schema", true],
  ["a dangling $ref", { $ref: "#/$defs/missing" }],
];

/** Asks llama-server itself, to show that a request is one that it would refuse. */
async function statusWithoutSluice(url, fields) {
  const body = { messages: [{ role: "user", content: "hi" }], max_tokens: 1, ...fields };
  const http = await fetch(`${url}/chat/completions`, {
    method: "POST",
    body: JSON.stringify(body),
  });
  await http.arrayBuffer();
  return http.status;
}

describe.each(APIS)("llama-server's %s protocol", (api) => {
  const start = async (config = {}) => {
    const url = await startLlama();
    return { url, gateway: await startGateway({ upstreams: { llama: { url, api } }, ...config }) };
  };

  test("completes an MCP tool round for the openai SDK", async () => {
    const weather = { inputSchema: CITY, run: ({ city }) => `Sunny in ${city}` };
    const mcp = await startMcp({ weather });
    const { gateway } = await start({ allowNet: [mcp.host] });
    const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "unused" });
    expect((await client.models.list()).data).toMatchObject([{ id: "tiny" }]);

    const stream = client.responses.stream({
      ...REQUEST,
      tools: [mcpTool("sky", { server_url: mcp.url })],
      tool_choice: "required",
      // Left to itself, this model would go on calling.
      max_tool_calls: 1,
    });
    const events = [];
    stream.on("event", (event) => events.push(structuredClone(event)));
    const final = await stream.finalResponse();
    const response = checkStream(events);

    expect(response.status).toBe("completed");
    expect(mcp.calls).toHaveLength(1);
    expect(itemsOf(response, "mcp_call")).toMatchObject([
      { name: "weather", status: "completed", output: `Sunny in ${mcp.calls[0].args.city}` },
    ]);
    expect(response.output.at(-1).type).toBe("message");
    expect(final.output_text).not.toBe("");
    expect(response.usage.input_tokens).toBeGreaterThan(0);
    expect(response.usage.output_tokens).toBeGreaterThan(0);
  });

  test("calls the function that tool_choice names, which it would ignore", async () => {
    const { gateway } = await start();
    const names = ["weather", "clock", "tides"];
    const tools = names.map((name) => functionTool(name, CITY));
    for (const name of names) {
      const tool_choice = { type: "function", name };
      const { response } = await gateway.stream({ ...REQUEST, tools, tool_choice });
      expect(itemsOf(response, "function_call")).toMatchObject([{ name, status: "completed" }]);
    }
  });

  test.each(AWKWARD_SCHEMAS)("takes a tool with %s", async (_, schema) => {
    const { gateway, url } = await start();
    const parameters = objectOf({ value: schema });
    const direct = { tools: [{ type: "function", function: { name: "note", parameters } }] };
    expect(await statusWithoutSluice(url, { ...direct, tool_choice: "required" })).toBe(400);

    const tools = [functionTool("note", parameters)];
    const { response } = await gateway.stream({ ...REQUEST, tools, tool_choice: "required" });
    expect(response.error).toBeNull();
    expect(itemsOf(response, "function_call")).toMatchObject([{ name: "note" }]);
    expect(response.tools).toMatchObject([{ parameters }]);
  });

  test.each(["", '{"city": "Os'])("takes history with the arguments '%s'", async (args) => {
    const { gateway, url } = await start();
    const call = { name: "weather", arguments: args };
    const messages = [
      { role: "user", content: "hi" },
      { role: "assistant", tool_calls: [{ id: "call_1", type: "function", function: call }] },
      { role: "tool", tool_call_id: "call_1", content: "Bad arguments" },
    ];
    expect(await statusWithoutSluice(url, { messages })).toBe(500);

    const input = [
      { role: "user", content: "hi" },
      { type: "function_call", call_id: "call_1", ...call },
      { type: "function_call_output", call_id: "call_1", output: "Bad arguments" },
    ];
    const tools = [functionTool("weather", CITY)];
    const { response } = await gateway.stream({ ...REQUEST, input, tools });
    expect(response).toMatchObject({ status: "completed", error: null });
  });

  test("reports the token limit as incomplete", async () => {
    const { gateway } = await start();
    const { response } = await gateway.stream({
      ...REQUEST,
      max_output_tokens: 16,
      ignore_eos: true,
    });
    expect(response).toMatchObject({
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      usage: { output_tokens: 16 },
    });
  });

  test("refuses a prompt past the window as context_length_exceeded", async () => {
    const { gateway } = await start();
    const input = "word ".repeat(CONTEXT_WINDOW);
    expect(await gateway.refused({ ...REQUEST, input })).toMatchObject({
      status: 400,
      type: "invalid_request_error",
      code: "context_length_exceeded",
    });
  });
});
