import { expect, test } from "vitest";
import { chatOf, chatTool, resultOf, system, user } from "../support/chat.ts";
import { ANN, apiKeys, functionTool, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, raw, resultsIn, toolNamesIn } from "../support/model.ts";

const PICTURE = `data:image/png;base64,${(await noise(8, 8).png().toBuffer()).toString("base64")}`;
const NOTES = { filename: "a.txt", file_data: `data:text/plain;base64,${btoa("Low at noon.")}` };
const SCHEMA = { name: "a", schema: { type: "object" }, strict: true, description: "An answer." };
const GRAMMAR = { syntax: "regex", definition: "a+" };
const SHARED = {
  temperature: 0.5,
  top_p: 0.9,
  presence_penalty: 1,
  frequency_penalty: -1,
  user: "u",
  safety_identifier: "s",
  service_tier: "flex",
  prompt_cache_key: "k",
  prompt_cache_retention: "24h",
  metadata: { a: "b" },
  seed: 7,
  top_k: 20,
  logit_bias: { 5: -100 },
};
const tools = [chatTool("f"), chatTool("g"), { type: "custom", custom: { name: "c" } }];
const sameTools = [functionTool("f"), functionTool("g"), { type: "custom", name: "c" }];
const choosing = (chat, same = chat) => [
  { tools, tool_choice: chat, parallel_tool_calls: false },
  { tools: sameTools, tool_choice: same, parallel_tool_calls: false },
];

const SAME = {
  "shared and unknown fields": [SHARED, SHARED],
  "fields that are null or change nothing": [
    { n: 1, modalities: ["text"], audio: null, stop: null, tools: null, input: null, stream: null },
    {},
  ],
  "max_tokens": [{ max_tokens: 50 }, { max_output_tokens: 50 }],
  "both limits": [{ max_tokens: 50, max_completion_tokens: 60 }, { max_output_tokens: 60 }],
  "effort and verbosity": [
    { reasoning_effort: "low", verbosity: "high" },
    { reasoning: { effort: "low" }, text: { verbosity: "high" } },
  ],
  "logprobs": [
    { logprobs: true, top_logprobs: 2 },
    { include: ["message.output_text.logprobs"], top_logprobs: 2 },
  ],
  "JSON mode": [
    { response_format: { type: "json_object" } },
    { text: { format: { type: "json_object" } } },
  ],
  "a schema": [
    { response_format: { type: "json_schema", json_schema: SCHEMA } },
    { text: { format: { type: "json_schema", ...SCHEMA } } },
  ],
  "a grammar": [{
    tools: [{
      type: "custom",
      custom: { name: "c", description: "C", format: { type: "grammar", grammar: GRAMMAR } },
    }],
  }, {
    tools: [
      { type: "custom", name: "c", description: "C", format: { type: "grammar", ...GRAMMAR } },
    ],
  }],
  "no call": choosing("none"),
  "any call": choosing("required"),
  "a named function": choosing(
    { type: "function", function: { name: "g" } },
    { type: "function", name: "g" },
  ),
  "a named custom tool": choosing(
    { type: "custom", custom: { name: "c" } },
    { type: "custom", name: "c" },
  ),
  "allowed tools": choosing(
    { type: "allowed_tools", allowed_tools: { mode: "required", tools: [chatTool("g")] } },
    { type: "allowed_tools", mode: "required", tools: [{ type: "function", name: "g" }] },
  ),
  "every role and part": [{
    messages: [
      system("Be brief."),
      { role: "developer", content: [{ type: "text", text: "In English." }] },
      user([
        { type: "text", text: "Look." },
        { type: "image_url", image_url: { url: PICTURE, detail: "low" } },
        { type: "file", file: NOTES },
      ]),
      {
        role: "assistant",
        content: [{ type: "text", text: "I will." }],
        reasoning_content: "Hmm.",
        tool_calls: [
          { id: "c1", type: "function", function: { name: "f", arguments: '{"a": 1}' } },
          { id: "c2", type: "custom", custom: { name: "c", input: "aaa" } },
        ],
      },
      resultOf({ id: "c1" }, "One."),
      resultOf({ id: "c2" }, [{ type: "text", text: "Two." }]),
      { role: "assistant", content: null, refusal: "No." },
      system("Be kind."),
      { ...user("Why?"), name: "ann" },
    ],
  }, {
    input: [
      system("Be brief."),
      { role: "developer", content: "In English." },
      user([
        { type: "input_text", text: "Look." },
        { type: "input_image", image_url: PICTURE, detail: "low" },
        { type: "input_file", ...NOTES },
      ]),
      { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text: "Hmm." }] },
      { role: "assistant", content: "I will." },
      { type: "function_call", call_id: "c1", name: "f", arguments: '{"a": 1}' },
      { type: "custom_tool_call", call_id: "c2", name: "c", input: "aaa" },
      { type: "function_call_output", call_id: "c1", output: "One." },
      { type: "custom_tool_call_output", call_id: "c2", output: "Two." },
      { role: "assistant", content: [{ type: "refusal", refusal: "No." }] },
      system("Be kind."),
      user("Why?"),
    ],
  }],
};

test.each(APIS.flatMap((api) => Object.keys(SAME).map((name) => [api, name])))(
  "a %s upstream gets the same request as through Responses, with %s",
  async (api, name) => {
    const [asChat, asResponses] = SAME[name];
    const call = { name: name.includes("custom") ? "c" : "g", arguments: { input: "a" } };
    const turn = name !== "no call" && asChat.tool_choice ? { calls: [call] } : { text: "{}" };
    const { gateway, model } = await startWithModel(() => turn, { api });
    await chatOf(gateway).create(asChat);
    await gateway.create(asResponses);
    expect(model.requests).toHaveLength(2);
    expect(JSON.stringify(model.requests[0])).toBe(JSON.stringify(model.requests[1]));
  },
);

test("large integers keep their digits", async () => {
  const big = "12345678901234567891";
  const { gateway, model } = await startWithModel([raw({ choices: [{ finish_reason: "stop" }] })]);
  let sent = "";
  model.server.on("request", (request) => request.on("data", (piece) => sent += piece));
  const tool = JSON.stringify(chatTool("f", { type: "object", properties: { id: { const: 0 } } }));
  await chatOf(gateway).post(
    `{"model":"m","messages":[{"role":"user","content":"hi"}],"seed":${big},` +
      `"temperature":0.70000000000000000001,"tools":[${tool.replace(":0", `:${big}`)}]}`,
  );
  expect(sent).toContain(`"seed":${big}`);
  expect(sent).toContain(`{"const":${big}}`);
  expect(sent).toContain('"temperature":0.7,');
});

const said = (...messages) => ({ messages: [system("Be brief."), ...messages] });
const CALLED = {
  role: "assistant",
  content: "I will.",
  tool_calls: [{ id: "c1", type: "function", function: { name: "f", arguments: "{}" } }],
};

test.each([
  ["n", { n: 2 }],
  ["audio", { audio: { voice: "ash", format: "wav" } }],
  ["modalities", { modalities: ["text", "audio"] }],
  ["moderation", { moderation: { model: "m" } }],
  ["functions", { functions: [{ name: "f" }] }],
  ["function_call", { function_call: "auto" }],
  ["web_search_options", { web_search_options: {} }],
  ["messages[1].role", said({ role: "function", name: "f", content: "" })],
  ["messages[1].function_call", said({ role: "assistant", function_call: { name: "f" } })],
  ["messages[1].audio", said({ role: "assistant", audio: { id: "a" } })],
  ["messages[1].content[0].input_audio", said(user([{ type: "input_audio", input_audio: {} }]))],
  ["input", { input: "hi" }],
  ["background", { background: true }],
  ["conversation", { conversation: "conv_1" }],
  ["previous_response_id", { previous_response_id: "resp_1" }],
  ["include", { include: [] }],
])("%s is refused as unsupported", async (param, body) => {
  const { gateway, model } = await startWithModel([]);
  const error = await chatOf(gateway).refused(body);
  expect(error).toMatchObject({ status: 400, code: "unsupported_parameter", param });
  expect(model.requests).toEqual([]);
});

test.each([
  ["model", { model: undefined }],
  ["messages", { messages: undefined }],
  ["messages", { messages: [] }],
  ["messages[1].role", said({ role: "robot", content: "" })],
  ["messages[1].content", said(user(5))],
  ["messages[1].content[0].type", said(user([{ type: "input_text", text: "" }]))],
  ["messages[1].content[0].image_url.url", said(user([{ type: "image_url", image_url: {} }]))],
  ["messages[1].tool_call_id", said({ role: "tool", content: "" })],
  ["messages[3].tool_call_id", said(user("hi"), CALLED, resultOf({ id: "c2" }, ""))],
  [
    "messages[3].content[0].file.file_id",
    said(CALLED, resultOf({ id: "c1" }, ""), user([{ type: "file", file: { file_id: "file-1" } }])),
  ],
  ["tools[0].type", { tools: [{ type: "mcp", server_label: "s" }] }],
  ["tools[0].function", { tools: [functionTool("f")] }],
  ["tools[1].function.name", { tools: [chatTool("f"), chatTool("f")] }],
  ["tool_choice", { tools, tool_choice: chatTool("h") }],
  ["tool_choice.type", { tool_choice: { type: "mcp", server_label: "s" } }],
  ["response_format.json_schema", { response_format: { type: "json_schema" } }],
  ["max_tokens", { max_tokens: 0 }],
  ["temperature", { temperature: 3 }],
  ["stop", { stop: Array(65).fill("a") }],
  ["stop", { stop: "a".repeat(257) }],
  ["stop[1]", { stop: ["a", "a".repeat(257)] }],
])("a fault in %s is named so", async (param, body) => {
  const { gateway } = await startWithModel([]);
  for (const stream of [false, true]) {
    const error = await chatOf(gateway).refused({ ...body, stream });
    expect(error).toMatchObject({ status: 400, param });
    expect(error.message).not.toMatch(/'input\b/);
  }
});

test.each(["null", "[]", "5", "{"])("the body %s is refused", async (body) => {
  const { gateway } = await startWithModel([]);
  expect(await chatOf(gateway).refused(body)).toMatchObject({ status: 400, param: null });
});

test("a prompt that cannot fit is a fault of the messages", async () => {
  const { gateway } = await startWithModel([], { upstream: { contextWindow: 2000 } });
  expect(await chatOf(gateway).refused({ messages: [user("word ".repeat(9000))] }))
    .toMatchObject({ status: 400, code: "context_length_exceeded", param: "messages" });
});

test.each([
  [413, { limits: { requestSize: "1 KiB" } }],
  [400, { upstream: { contextWindow: 2000 }, context: { summarize: false } }],
])("a history that is too long gets %i, and advice that fits this API", async (status, config) => {
  const { gateway } = await startWithModel([], config);
  const messages = [user("hi"), { role: "assistant", content: "word ".repeat(9000) }, user("So?")];
  expect(await chatOf(gateway).refused({ messages }))
    .toMatchObject({ status, message: expect.stringMatching(/\. Send fewer messages\.$/) });
});

test("keys and tenant limits apply", async () => {
  const tenantLimits = { ann: { responsesPerMinute: 1 } };
  const chat = chatOf((await startWithModel(() => DONE, { apiKeys, tenantLimits })).gateway);
  expect((await chat.refused()).status).toBe(401);
  await chat.create({}, ANN);
  expect((await chat.refused({}, ANN)).status).toBe(429);
});

test("a tool that needs approval is not offered, and a request can do without servers", async () => {
  const { gateway, model } = await startWithTools(() => DONE, { look: () => "", pay: () => "" }, {
    server: { requireApproval: { never: { tool_names: ["look"] } } },
  });
  await chatOf(gateway).create();
  await chatOf(gateway).create({}, { "x-sluice-attach": "false" });
  await chatOf(gateway).create({ tool_choice: "none" });
  const offered = model.requests.map((body) =>
    toolNamesIn(body).filter((name) => /^s_/.test(name))
  );
  expect(offered).toEqual([["s__look"], [], []]);
});

test("web_search_options is served by the built-in route, whose result is remembered", async () => {
  const search = { calls: [{ name: "web_search", arguments: { query: "tides" } }] };
  const { gateway, model, mcp } = await startWithTools([search, DONE, DONE], {
    find: () => "Low at noon.",
  }, { server: { attach: false }, builtinTools: { web_search: { server: "s", tool: "find" } } });
  const user_location = { type: "approximate", approximate: { city: "Cork" } };
  const answer = await chatOf(gateway).answer({ web_search_options: { user_location } });
  await chatOf(gateway).create({ messages: [user("hi"), answer, user("When?")] });
  expect(mcp.calls).toMatchObject([{ args: { query: "tides", user_location: { city: "Cork" } } }]);
  expect(resultsIn(model.requests[2])).toEqual(["Low at noon."]);
});

test("a server that cannot be listed is an HTTP status, also for a stream", async () => {
  const { gateway, mcp } = await startWithTools([calling("look")], { look: () => "" });
  await mcp.stop();
  for (const stream of [false, true]) {
    expect((await chatOf(gateway).refused({ stream })).status).toBe(424);
  }
});
