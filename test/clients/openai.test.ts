import OpenAI6 from "openai";
import OpenAI7 from "openai-7";
import { describe, expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { functionTool, mcpTool, startWithModel, typesOf } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS, chunk, raw, refusal, resultsIn } from "../support/model.ts";

const REQUEST = { model: "m", input: "hi" };

const CITY = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};

const ADD = { calls: [{ name: "maths__add", arguments: { a: 2, b: 3 } }] };

const CASES = [[6, OpenAI6], [7, OpenAI7]].flatMap(([major, OpenAI]) =>
  APIS.map((api) => [major, api, OpenAI])
);

async function collect(stream) {
  const events = [];
  // The SDK's helper goes on to change the objects that it has handed out.
  for await (const event of stream) events.push(structuredClone(event));
  return events;
}

/** Runs `responses.stream`, and gives the response that the SDK put together. */
async function streamed(client, request) {
  const stream = client.responses.stream({ ...REQUEST, ...request });
  const response = checkStream(await collect(stream));
  const final = await stream.finalResponse();
  expect(final).toMatchObject(response);
  return final;
}

const failureOf = (promise) =>
  promise.then(() => expect.unreachable("The SDK did not throw"), (error) => error);

describe.each(CASES)("openai %i over a %s upstream", (_, api, OpenAI) => {
  /** The client keeps its default retries. `replies` has a copy of each HTTP reply that it got. */
  async function start(script, { apiKey = "alice-key", ...config } = {}) {
    const mcp = await startMcp({ add: ({ a, b }) => String(a + b) });
    const { gateway, model } = await startWithModel(script, {
      api,
      allowNet: [mcp.host],
      apiKeys: { alice: "alice-key" },
      ...config,
    });
    const replies = [];
    const client = new OpenAI({
      baseURL: `${gateway.url}/v1`,
      apiKey,
      fetch: async (...request) => {
        const http = await fetch(...request);
        replies.push(new Response(await http.clone().text(), http));
        return http;
      },
    });
    const tools = [mcpTool("maths", { server_url: mcp.url })];
    return { client, gateway, model, mcp, tools, replies };
  }

  test("responses.create gives text and usage", async () => {
    const { client } = await start([{ text: ["Hel", "lo"], usage: { input: 7, output: 2 } }]);
    expect(await client.responses.create(REQUEST)).toMatchObject({
      status: "completed",
      output_text: "Hello",
      usage: { total_tokens: 9 },
    });
  });

  test("responses.create streams", async () => {
    const { client } = await start([{ text: ["Hel", "lo"] }]);
    const events = await collect(await client.responses.create({ ...REQUEST, stream: true }));
    expect(checkStream(events).status).toBe("completed");
    expect(events.flatMap(({ delta }) => delta ?? [])).toEqual(["Hel", "lo"]);
  });

  test("responses.stream follows reasoning, an MCP round and text", async () => {
    const { client, model, tools } = await start([
      { reasoning: ["Add ", "them"], text: "Adding. ", ...ADD },
      { reasoning: "Got it", text: ["It is ", "5"] },
    ]);
    expect(await streamed(client, { tools })).toMatchObject({
      output_text: "Adding. It is 5",
      output: [
        { type: "mcp_list_tools", tools: [{ name: "add" }] },
        { type: "reasoning", content: [{ text: "Add them" }] },
        { type: "message" },
        { type: "mcp_call", name: "add", output: "5" },
        { type: "reasoning", content: [{ text: "Got it" }] },
        { type: "message" },
      ],
    });
    expect(resultsIn(model.requests[1])).toEqual(["5"]);
  });

  test("responses.create runs an MCP round, whose output can be sent back", async () => {
    const { client, model, mcp, tools } = await start([ADD, { text: "5" }, { text: "Still 5" }]);
    const first = await client.responses.create({ ...REQUEST, tools });
    expect(typesOf(first.output)).toEqual(["mcp_list_tools", "mcp_call", "message"]);

    const user = (content) => ({ role: "user", content });
    const input = [user("hi"), ...first.output, user("Sure?")];
    expect((await streamed(client, { tools, input })).output_text).toBe("Still 5");
    expect(resultsIn(model.requests[2])).toEqual(["5"]);
    expect(mcp.calls).toHaveLength(1);
  });

  test("a function call goes to the client and its output comes back", async () => {
    const { client, model } = await start([
      { reasoning: "Look it up", calls: [{ name: "weather", arguments: { city: "Oslo" } }] },
      { text: "Cold" },
    ]);
    const tools = [{ ...functionTool("weather", CITY), strict: true }];
    const { output } = await streamed(client, { tools });
    expect(output[1].parsed_arguments).toEqual({ city: "Oslo" });

    const result = { type: "function_call_output", call_id: output[1].call_id, output: "-3" };
    const input = [{ role: "user", content: "hi" }, ...output, result];
    expect((await streamed(client, { tools, input })).output_text).toBe("Cold");
    expect(resultsIn(model.requests[1])).toEqual(["-3"]);
  });

  test("a call that needs approval ends the response and does not run", async () => {
    const { client, mcp } = await start([ADD]);
    const tools = [{ type: "mcp", server_label: "maths", server_url: mcp.url }];
    expect(await streamed(client, { tools })).toMatchObject({
      status: "completed",
      output: [
        { type: "mcp_list_tools" },
        { type: "mcp_approval_request", name: "add", arguments: '{"a":2,"b":3}' },
      ],
    });
    expect(mcp.calls).toEqual([]);
  });

  test("responses.parse gives structured output", async () => {
    const { client, model } = await start([{ text: ['{"city":', '"Oslo"}'] }]);
    const format = { name: "place", strict: true, schema: CITY };
    const text = { format: { type: "json_schema", ...format } };
    const response = await client.responses.parse({ ...REQUEST, text });

    expect(response.output_parsed).toEqual({ city: "Oslo" });
    expect(model.requests[0]).toMatchObject(
      api === "chat" ? { response_format: { type: "json_schema", json_schema: format } } : { text },
    );
  });

  test("models.list gives the upstream's models", async () => {
    const { client } = await start([], { models: [{ id: "m" }, { id: "n" }] });
    expect(await collect(client.models.list())).toMatchObject([
      { id: "m", object: "model" },
      { id: "n", object: "model" },
    ]);
  });

  test("a wrong key is an AuthenticationError", async () => {
    const { client } = await start([], { apiKey: "wrong" });
    const error = await failureOf(client.responses.create(REQUEST));
    expect(error).toBeInstanceOf(OpenAI.AuthenticationError);
    expect(error.code).toBe("invalid_api_key");
  });

  test("a mistyped field is a BadRequestError that names it", async () => {
    const { client } = await start([]);
    const error = await failureOf(client.responses.create({ ...REQUEST, temperature: "hot" }));
    expect(error).toBeInstanceOf(OpenAI.BadRequestError);
    expect(error).toMatchObject({ type: "invalid_request_error", param: "temperature" });
  });

  test("an overflow is a BadRequestError with OpenAI's code", async () => {
    const { client } = await start([refusal(400, "The maximum context length is 8 tokens.")]);
    const error = await failureOf(client.responses.create(REQUEST));
    expect(error).toBeInstanceOf(OpenAI.BadRequestError);
    expect(error.code).toBe("context_length_exceeded");
  });

  test("an upstream's rate limit is a RateLimitError with its Retry-After", async () => {
    const turn = { ...refusal(429, "Slow down."), headers: { "retry-after": "120" } };
    const { client } = await start(() => turn);
    const error = await failureOf(client.responses.create(REQUEST, { maxRetries: 0 }));
    expect(error).toBeInstanceOf(OpenAI.RateLimitError);
    expect(error.headers.get("retry-after")).toBe("120");
  });

  test.each([
    ["create", (client) => client.responses.create({ ...REQUEST, stream: true }).then(collect)],
    ["stream", (client) => client.responses.stream(REQUEST).finalResponse()],
  ])("a failure mid-stream makes responses.%s throw its cause", async (_, run) => {
    const begun = api === "chat"
      ? chunk({ content: "Once" })
      : { type: "response.output_text.delta", output_index: 0, delta: "Once" };
    const failure = { error: { message: "Out of memory.", code: "gpu_fault" } };
    const { client, gateway, replies } = await start([raw(begun, failure)]);
    const error = await failureOf(run(client));
    expect(error).toBeInstanceOf(OpenAI.APIError);
    expect(error).toMatchObject({ code: "gpu_fault", message: "Out of memory." });

    // The SDK stops at the error event, so the whole stream is checked from the copy.
    expect(replies).toHaveLength(1);
    expect((await gateway.read(replies[0])).response).toMatchObject({
      status: "failed",
      output: [{ status: "incomplete", content: [{ text: "Once" }] }],
    });
  });

  test("a blocking request is retried before a tool has run, but not after", async () => {
    const broken = refusal(500, "Out of memory.");
    const { client, mcp, tools, replies } = await start((body) =>
      replies.length === 0 || resultsIn(body).length > 0 ? broken : ADD
    );
    const error = await failureOf(client.responses.create({ ...REQUEST, tools }));

    expect(replies.map(({ status }) => status)).toEqual([500, 424]);
    expect(error.message).toContain("Out of memory.");
    expect(error.message).toMatch(/resp_\w+/);
    expect(mcp.calls).toHaveLength(1);
  });
});
