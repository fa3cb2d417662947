import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { finished } from "../cli/support.ts";
import { answerOf, functionTool, itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { TEMPLATE, useOllama } from "./support/ollama.ts";

const ollama = useOllama({
  contextLength: 8192,
  templates: { tiny: TEMPLATE, "team/plain:v1": "{{ .Prompt }}" },
});

const objectOf = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

const CITY = objectOf({ city: { type: "string" } });
const CALL = { calls: [{ name: "weather", arguments: { city: "Oslo" } }] };
const MCP_CALL = { calls: [{ name: "sky__weather", arguments: { city: "Oslo" } }] };

/** Asks Ollama itself, to show what it does with a request that Sluice has not changed. */
async function withoutSluice(fields) {
  const { url, calls } = await ollama.proxy();
  const body = { model: "tiny", messages: [{ role: "user", content: "hi" }], ...fields };
  await (await fetch(`${url}/chat/completions`, { method: "POST", body: JSON.stringify(body) }))
    .arrayBuffer();
  return calls[0];
}

const chatTools = (parameters) => [{ type: "function", function: { name: "note", parameters } }];

describe.each(APIS)("Ollama's %s protocol", (api) => {
  const start = async (script, config = {}) => {
    const proxy = await ollama.proxy(script);
    const upstreams = { ollama: { url: proxy.url, api } };
    const gateway = await startGateway({ upstreams, ...config });
    const ask = async (body) => (await gateway.stream({ model: "tiny", ...body })).response;
    return { ...proxy, gateway, ask };
  };

  const startWithWeather = async (script, run = ({ city }) => `Sunny in ${city}`) => {
    const mcp = await startMcp({ weather: { inputSchema: CITY, run } });
    const tools = [mcpTool("sky", { server_url: mcp.url })];
    return { ...await start(script, { allowNet: [mcp.host] }), mcp, tools };
  };

  test("answers the openai SDK, streamed and not, under each name of a model", async () => {
    const gateway = await startGateway({ upstreams: { ollama: { url: ollama.url, api } } });
    const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "unused" });
    const listed = (await client.models.list()).data.map(({ id }) => id);
    expect(listed.toSorted()).toEqual(["team/plain:v1", "tiny:latest"]);

    for (const model of ["tiny", ...listed]) {
      const request = { model, input: "hi" };
      const blocking = await client.responses.create(request);
      const streamed = await client.responses.stream(request).finalResponse();
      expect(blocking).toMatchObject({ model, status: "completed" });
      expect(blocking.output_text).not.toBe("");
      expect(blocking.usage.input_tokens).toBeGreaterThan(0);
      expect(blocking.usage.output_tokens).toBeGreaterThan(0);
      // The model has a fixed seed.
      expect([streamed.output_text, streamed.usage]).toEqual([
        blocking.output_text,
        blocking.usage,
      ]);
    }
  });

  test("shows the model an MCP tool, its call and its result", async () => {
    const result = "Sunny \u{1F31E}\u0007";
    const { ask, prompts, tools } = await startWithWeather([MCP_CALL], () => result);
    const response = await ask({ input: "How is Oslo?", tools });

    expect(itemsOf(response, "mcp_call")).toMatchObject([{ status: "completed" }]);
    expect(answerOf(response)).not.toBe("");
    expect(prompts).toHaveLength(2);
    expect(prompts[1]).toContain('{"name":"sky__weather"');
    expect(prompts[1]).toContain(
      "<|im_start|>user\nHow is Oslo?<|im_end|>\n<|im_start|>assistant\n" +
        '<tool_call>{"name": "sky__weather", "arguments": {"city":"Oslo"}}</tool_call><|im_end|>\n' +
        `<|im_start|>tool\n${result}<|im_end|>`,
    );
  });

  test.each(["minimal", "medium", "xhigh"])(
    "answers at the effort %s, though the model cannot think",
    async (effort) => {
      expect((await withoutSluice({ reasoning_effort: effort })).status).toBe(400);
      const { ask, calls } = await start();
      expect(await ask({ reasoning: { effort } })).toMatchObject({ status: "completed" });

      const before = calls.length;
      expect(await ask({ reasoning: { effort } })).toMatchObject({ status: "completed" });
      expect(calls.slice(before)).toMatchObject([{ status: 200 }]);
    },
  );

  test("shows the model all of a schema with $ref, oneOf and const", async () => {
    const parameters = {
      ...objectOf({
        address: { $ref: "#/$defs/Address" },
        payment: { oneOf: [objectOf({ iban: { type: "string" } }), { enum: ["in_cash"] }] },
        version: { const: "edition_7" },
      }),
      $defs: { Address: objectOf({ postcode: { type: "string", description: "Four digits" } }) },
    };
    const direct = await withoutSluice({ tools: chatTools(parameters) });
    expect(direct.prompt).toContain('"properties":{"address":{},"payment":{},"version":{}}');

    const { ask, prompts } = await start();
    const response = await ask({ tools: [functionTool("note", parameters)] });
    expect(response).toMatchObject({ status: "completed", tools: [{ parameters }] });
    expect(prompts).toHaveLength(1);
    const shown = JSON.parse(/^\{"name":"note".*\}/m.exec(prompts[0])[0]).parameters.properties;
    expect(shown).toMatchObject({
      address: { properties: { postcode: { type: "string", description: "Four digits" } } },
      payment: { anyOf: [{ properties: { iban: { type: "string" } } }, { enum: ["in_cash"] }] },
      version: { enum: ["edition_7"] },
    });
  });

  test("takes a tool with a boolean schema", async () => {
    const parameters = objectOf({ anything: true });
    expect(await withoutSluice({ tools: chatTools(parameters) }))
      .toMatchObject({ status: 400, answer: expect.stringContaining("cannot unmarshal bool") });

    const { ask, prompts } = await start();
    expect(await ask({ tools: [functionTool("note", parameters)] }))
      .toMatchObject({ status: "completed" });
    expect(prompts.at(-1)).toContain('"properties":{"anything":{');
  });

  test("shows the model no tool under tool_choice none, which it would ignore", async () => {
    const direct = await withoutSluice({ tools: chatTools(CITY), tool_choice: "none" });
    expect(direct.prompt).toContain("Tools:");

    const { ask, prompts } = await start();
    const response = await ask({ tools: [functionTool("weather", CITY)], tool_choice: "none" });
    expect(response.status).toBe("completed");
    expect(prompts).toEqual([expect.not.stringContaining("weather")]);
  });

  test("asks again for the call that tool_choice requires, and fails if none comes", async () => {
    const request = { tools: [functionTool("weather", CITY)], tool_choice: "required" };
    const willing = await start([undefined, CALL]);
    expect(await willing.ask(request)).toMatchObject({
      status: "completed",
      output: [{ type: "function_call", name: "weather" }],
    });

    const { gateway } = await start();
    expect((await gateway.refused({ model: "tiny", ...request })).message).toContain("tool_choice");
  });

  test("lets the model call a tool under text.format, and then makes it follow that", async () => {
    const schema = objectOf({ sky: { enum: ["clear", "grey"] } });
    const { ask, calls, mcp, tools } = await startWithWeather([MCP_CALL]);
    const text = { format: { type: "json_schema", name: "report", schema } };
    const response = await ask({ tools, text });

    // With a format, Ollama's grammar would have forbidden the call.
    expect(calls[0].body.response_format ?? calls[0].body.text?.format).toBeUndefined();
    expect(mcp.calls).toHaveLength(1);
    // The model's weights are random, so only that grammar can have made this JSON.
    expect(response.status).toBe("completed");
    expect(JSON.parse(answerOf(response))).toEqual({
      sky: expect.stringMatching(/^(clear|grey)$/),
    });
    expect(calls.at(-1).prompt).toContain("Sunny in Oslo");
  });

  test("reports the token limit as incomplete", async () => {
    const schema = objectOf({ word: { enum: ["x".repeat(100)] } });
    const text = { format: { type: "json_schema", name: "long", schema } };
    expect(await (await start()).ask({ text, max_output_tokens: 16 })).toMatchObject({
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      usage: { output_tokens: 16 },
    });
  });

  test("passes on its refusal of an unknown model, and tries nothing else", async () => {
    const { gateway, calls } = await start();
    expect(await gateway.refused({ model: "absent", reasoning: { effort: "low" } }))
      .toMatchObject({ status: 404, message: expect.stringContaining("'absent' not found") });
    expect(calls).toHaveLength(1);
  });

  test("passes on its refusal of an image's URL, and does not answer without it", async () => {
    const { gateway } = await start();
    const part = { type: "input_image", image_url: "http://127.0.0.1:1/a.png" };
    const input = [{ role: "user", content: [{ type: "input_text", text: "Look." }, part] }];
    expect(await gateway.refused({ model: "tiny", input }))
      .toMatchObject({ status: 400, message: expect.stringMatching(/image URLs are not/) });
  });

  test("sluice check tells a model with no tools from one that makes no call", async () => {
    const upstreams = { ollama: { url: ollama.url, api } };
    const { code, stdout } = await finished(["check"], { upstreams, store: "memory" });
    expect(stdout).toMatch(/^warn .*plain:v1: .*does not support tools\n.*With Ollama.*TEMPLATE/m);
    expect(stdout).toMatch(/^warn .*tiny:latest: It made no call/m);
    expect(code).toBe(0);
  });
});
