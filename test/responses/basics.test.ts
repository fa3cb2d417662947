import { describe, expect, test } from "vitest";
import {
  answerOf,
  functionTool,
  itemsOf,
  startGateway,
  startWithModel,
  typesOf,
} from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { APIS, chunk, imagesIn, raw, resultsIn, startModel } from "../support/model.ts";

describe.each(APIS)("over a %s upstream", (api) => {
  test("streams reasoning and text with complete usage", async () => {
    const turn = { reasoning: ["Hm", "m"], text: ["Hel", "lo"], usage: { input: 7, output: 4 } };
    const { gateway } = await startWithModel([turn], { api });
    const { events, response } = await gateway.stream();

    expect(typesOf(events).map((type) => type.replace("response.", ""))).toEqual([
      "created",
      "in_progress",
      "output_item.added",
      "content_part.added",
      "reasoning_text.delta",
      "reasoning_text.delta",
      "reasoning_text.done",
      "content_part.done",
      "output_item.done",
      "output_item.added",
      "content_part.added",
      "output_text.delta",
      "output_text.delta",
      "output_text.done",
      "content_part.done",
      "output_item.done",
      "completed",
    ]);
    expect(response.output[0].content).toEqual([{ type: "reasoning_text", text: "Hmm" }]);
    expect(answerOf(response)).toBe("Hello");
    expect(response.usage).toEqual({
      input_tokens: 7,
      input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
      output_tokens: 4,
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: 11,
    });
  });

  test("a blocking request gets what the stream would end with", async () => {
    const { gateway } = await startWithModel(() => ({ text: "Hello" }), { api });
    const masked = (response) =>
      JSON.stringify(response).replace(/_[0-9a-f]{48}/g, "").replace(/_at":\d+/g, "");
    expect(masked(await gateway.create())).toBe(masked((await gateway.stream()).response));
  });

  test("hands a function call to the client and takes its output back", async () => {
    const call = { name: "weather", arguments: { city: "Oslo" }, id: "call_1" };
    const { gateway, model } = await startWithModel([{ calls: [call] }, { text: "Cold" }], { api });
    const tools = [functionTool("weather")];
    const { response } = await gateway.stream({ tools });
    expect(response.output).toMatchObject([
      {
        type: "function_call",
        status: "completed",
        call_id: "call_1",
        name: "weather",
        arguments: '{"city":"Oslo"}',
      },
    ]);

    const output = { type: "function_call_output", call_id: "call_1", output: "-3" };
    const input = [{ role: "user", content: "hi" }, ...response.output, output];
    expect(answerOf(await gateway.create({ tools, input }))).toBe("Cold");
    expect(resultsIn(model.requests[1])).toEqual(["-3"]);
  });

  test("passes image input on, and never fetches an image URL", async () => {
    const { gateway, model } = await startWithModel([{ text: "ok" }], { api });
    const urls = [
      `data:image/png;base64,${(await solid(64, 64).png().toBuffer()).toString("base64")}`,
      "https://images.example/cat.png",
    ];
    const content = urls.map((image_url) => ({ type: "input_image", image_url }));
    await gateway.stream({ input: [{ role: "user", content }] });
    expect(imagesIn(model.requests[0])).toEqual(urls);
  });

  test("reports the token limit as incomplete", async () => {
    const { gateway } = await startWithModel([{ text: "Once upon", cutOff: true }], { api });
    const { response } = await gateway.stream({ max_output_tokens: 16 });
    expect(response).toMatchObject({
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      output: [{ type: "message", status: "incomplete" }],
    });
  });
});

const SETTINGS = {
  instructions: "Be brief.",
  temperature: 0,
  top_p: 0.5,
  presence_penalty: 1,
  max_output_tokens: 99,
  top_logprobs: 2,
  reasoning: { effort: "low" },
  text: { format: { type: "json_schema", name: "out", strict: true, schema: { type: "object" } } },
  tools: [{ ...functionTool("f"), strict: true }],
  tool_choice: { type: "function", name: "f" },
  parallel_tool_calls: false,
  top_k: 5,
  chat_template_kwargs: { enable_thinking: false },
  client_metadata: { window: "1" },
  metadata: { mine: "yes" },
  store: true,
};

const COMMON = {
  model: "m",
  stream: true,
  temperature: 0,
  top_p: 0.5,
  presence_penalty: 1,
  top_logprobs: 2,
  parallel_tool_calls: false,
  top_k: 5,
  chat_template_kwargs: { enable_thinking: false },
};

const F = { name: "f", strict: true, parameters: { type: "object", properties: {} } };

const CALL_OF_F = { calls: [{ name: "f" }] };

test("translates every setting for a Chat upstream", async () => {
  const { gateway, model } = await startWithModel([CALL_OF_F], {
    upstream: { apiKey: "sk-upstream", profile: "openai" },
  });
  await gateway.stream({ ...SETTINGS, messages: ["smuggled"] }, {
    authorization: "Bearer callers-own",
  });
  expect(model.calls[0]).toMatchObject({
    path: "/v1/chat/completions",
    headers: { authorization: "Bearer sk-upstream" },
  });
  expect(model.requests[0]).toEqual({
    ...COMMON,
    messages: [{ role: "system", content: "Be brief." }, { role: "user", content: "hi" }],
    max_tokens: 99,
    logprobs: true,
    reasoning_effort: "low",
    response_format: {
      type: "json_schema",
      json_schema: { name: "out", strict: true, schema: { type: "object" } },
    },
    tools: [{ type: "function", function: F }],
    tool_choice: { type: "function", function: { name: "f" } },
    stream_options: { include_usage: true },
  });
});

test("translates every setting for a Responses upstream, and keeps the state", async () => {
  const { gateway, model } = await startWithModel([CALL_OF_F], {
    api: "responses",
    upstream: { profile: "openai" },
  });
  const { response } = await gateway.stream(SETTINGS);
  expect(model.requests[0]).toEqual({
    ...COMMON,
    instructions: "Be brief.",
    input: [{ type: "message", role: "user", content: [{ type: "input_text", text: "hi" }] }],
    max_output_tokens: 99,
    reasoning: SETTINGS.reasoning,
    text: SETTINGS.text,
    tools: [{ type: "function", ...F }],
    tool_choice: SETTINGS.tool_choice,
    store: false,
    include: ["reasoning.encrypted_content", "message.output_text.logprobs"],
  });
  expect(response).toMatchObject({
    temperature: 0,
    text: SETTINGS.text,
    metadata: { mine: "yes" },
  });
});

test("streams refusals, logprobs and detailed usage", async () => {
  const logprob = { token: "No", logprob: -0.5, bytes: [78, 111], top_logprobs: [] };
  const { gateway } = await startWithModel([raw(
    { choices: [{ delta: { content: "No" }, logprobs: { content: [logprob] } }] },
    chunk({ refusal: "I cannot" }, "stop"),
    {
      choices: [],
      usage: {
        prompt_tokens: 9,
        completion_tokens: 5,
        prompt_tokens_details: { cached_tokens: 8 },
        completion_tokens_details: { reasoning_tokens: 3 },
      },
    },
  )]);
  const { events, response } = await gateway.stream({ include: ["message.output_text.logprobs"] });
  expect(events.find(({ type }) => type === "response.output_text.delta").logprobs).toEqual([
    logprob,
  ]);
  expect(response.output[0].content).toEqual([
    { type: "output_text", text: "No", annotations: [], logprobs: [logprob] },
    { type: "refusal", refusal: "I cannot" },
  ]);
  expect(response.usage).toMatchObject({
    input_tokens_details: { cached_tokens: 8 },
    output_tokens_details: { reasoning_tokens: 3 },
    total_tokens: 14,
  });
});

const call = { id: "same", function: { name: "f", arguments: "{}" } };
const item = { type: "function_call", call_id: "same", name: "f", arguments: "{}" };

test.each([
  ["chat", {
    choices: [{
      message: { content: "Hi", tool_calls: [call, call] },
      finish_reason: "tool_calls",
    }],
  }],
  ["responses", {
    status: "completed",
    output: [{ type: "message", content: [{ type: "output_text", text: "Hi" }] }, item, item],
  }],
])("streams a %s upstream's plain JSON answer", async (api, body) => {
  const { gateway } = await startWithModel([{ status: 200, body: JSON.stringify(body, null, 2) }], {
    api,
  });
  const { response } = await gateway.stream({ tools: [functionTool("f")] });
  expect(answerOf(response)).toBe("Hi");
  expect(itemsOf(response, "function_call")).toHaveLength(2);
});

test("leaves a hosted tool out for a Chat upstream, and says so", async () => {
  const { gateway, model } = await startWithModel([{ text: "ok" }]);
  const tools = [{ type: "web_search" }, { type: "odd\r\nx-injected: 1" }];
  const { headers } = await gateway.stream({ tools, tool_choice: "auto" });
  expect(headers.get("x-sluice-ignored-tools")).toBe("web_search, odd__x-injected__1");
  expect(model.requests[0]).not.toHaveProperty("tools");
  expect(model.requests[0]).not.toHaveProperty("tool_choice");
  expect(gateway.logs.join()).toContain("web_search");
});

test("hands a hosted tool to a Responses upstream, and shows what it ran", async () => {
  const search = {
    type: "web_search_call",
    id: "ws_1",
    status: "completed",
    action: { type: "search", query: "q" },
  };
  const { gateway, model } = await startWithModel([
    raw({ type: "response.completed", response: { output: [search] } }),
  ], { api: "responses" });
  const { response } = await gateway.stream({
    tools: [{ type: "web_search" }],
    tool_choice: { type: "web_search" },
  });
  expect(model.requests[0]).toMatchObject({
    tools: [{ type: "web_search" }],
    tool_choice: { type: "web_search" },
  });
  expect(response.output).toEqual([{ ...search, id: expect.stringMatching(/^ws_[0-9a-f]{48}$/) }]);
});

test("routes by model, and lists every model that can be asked for", async () => {
  const qwen = await startModel(() => ({ text: "qwen" }), {
    models: [{ id: "org/qwen3" }, { id: "hidden" }],
  });
  const rest = await startModel(() => ({ text: "rest" }), { models: [{ id: "llama" }] });
  const gateway = await startGateway({
    upstreams: {
      qwen: { url: `${qwen.url}/`, models: ["*qwen*"], aliases: { "gpt-5": "org/qwen3" } },
      rest: { url: rest.url.replace("/v1", ""), api: "responses" },
    },
  });
  const aliased = await gateway.create({ model: "gpt-5" });
  expect([aliased.model, answerOf(aliased), qwen.requests[0].model]).toEqual([
    "gpt-5",
    "qwen",
    "org/qwen3",
  ]);
  expect(answerOf(await gateway.create({ model: "constructor" }))).toBe("rest");
  expect([qwen.calls[0].path, rest.calls[0].path]).toEqual([
    "/v1/chat/completions",
    "/v1/responses",
  ]);

  const get = async (path) => (await fetch(`${gateway.url}/v1/models${path}`)).json();
  expect((await get("")).data.map(({ id }) => id)).toEqual(["org/qwen3", "llama", "gpt-5"]);
  expect(await get("/org%2Fqwen3")).toMatchObject({ id: "org/qwen3", object: "model" });
  await rest.stop();
  expect((await get("")).data.map(({ id }) => id)).toEqual(["org/qwen3", "gpt-5"]);
});
