import OpenAI from "openai-7";
import { expect, test } from "vitest";
import { ChunkWriter } from "../../src/http/apis/chat/chunks.ts";
import { chatOf, chatTool, checkChatStream, user } from "../support/chat.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { callChunk, chunk, heldTurn, raw, refusal } from "../support/model.ts";

const WITH_USAGE = { stream_options: { include_usage: true } };

/** Answers with `turns` once blocking and once streamed, which must come to the same. */
async function complete(turns, body = {}, config = {}) {
  const { gateway } = await startWithTools(
    [...turns, ...turns],
    { look: () => "A heron." },
    config,
  );
  const blocking = await chatOf(gateway).create(body);
  const { completion } = await chatOf(gateway).stream({ ...body, ...WITH_USAGE });
  expect(completion).toEqual({ ...blocking, id: completion.id, created: completion.created });
  return { ...blocking.choices[0], usage: blocking.usage };
}

test("text, reasoning and usage", async () => {
  const usage = {
    prompt_tokens: 9,
    completion_tokens: 5,
    prompt_tokens_details: { cached_tokens: 4 },
    completion_tokens_details: { reasoning_tokens: 2 },
  };
  const turn = raw(chunk({ reasoning: "Hmm." }), chunk({ content: "Hel" }), {
    ...chunk({ content: "lo." }, "stop"),
    usage,
  });
  expect(await complete([turn])).toMatchObject({
    message: { role: "assistant", content: "Hello.", reasoning_content: "Hmm.", refusal: null },
    finish_reason: "stop",
    logprobs: null,
    usage: { ...usage, total_tokens: 14 },
  });
});

test.each([
  ["I will look.", "I will look.\n\nA heron."],
  ["I will look.\n", "I will look.\n\nA heron."],
  ["I will look.\n\n", "I will look.\n\nA heron."],
  [undefined, "A heron."],
])("the rounds of attached tools make one answer, after %j", async (text, content) => {
  const usage = { input: 10, output: 1 };
  const choice = await complete([
    { reasoning: "First.", text, usage, ...calling("look") },
    { reasoning: "Second.", text: ["A ", "heron."], usage },
  ]);
  expect(choice).toMatchObject({ finish_reason: "stop", usage: { total_tokens: 22 } });
  expect(choice.message).toEqual({
    role: "assistant",
    content,
    reasoning_content: "First.\n\nSecond.",
    refusal: null,
    annotations: [],
  });
});

test("the client gets only its own calls, numbered from 0", async () => {
  const tools = [chatTool("f"), { type: "custom", custom: { name: "c" } }];
  const calls = [
    { id: "c1", name: "s__look" },
    { id: "c2", name: "f", arguments: '{"id":12345678901234567891}' },
    { id: "c3", name: "c", arguments: { input: "aaa" } },
  ];
  expect(await complete([calling("look"), { calls }], { tools })).toMatchObject({
    finish_reason: "tool_calls",
    message: {
      content: null,
      tool_calls: [
        { id: "c2", type: "function", function: { name: "f", arguments: calls[1].arguments } },
        { id: "c3", type: "custom", custom: { name: "c", input: "aaa" } },
      ],
    },
  });
});

test.each([
  ["length", { content: "A her" }, [{ text: "A her", cutOff: true }]],
  ["content_filter", { content: "A" }, [raw(chunk({ content: "A" }, "content_filter"))]],
  ["stop", { content: null, refusal: "No." }, [raw(chunk({ refusal: "No." }, "stop"))]],
  ["stop", { content: "One. " }, [{ text: ["One. EN", "D Two."] }], { stop: "END" }],
  ["stop", { content: "One" }, [{ text: "One. Two." }], { stop: ["!", "."] }],
  ["length", { tool_calls: [{ function: { arguments: '{"a' } }] }, [
    raw(callChunk({ index: 0, id: "c1", name: "f", args: '{"a' }), chunk({}, "length")),
  ], { tools: [chatTool("f")] }],
])("an answer ends with %s and %j", async (finish_reason, message, turns, body = {}) => {
  expect(await complete(turns, body)).toMatchObject({ finish_reason, message });
});

test("logprobs have every field", async () => {
  const token = (token) => ({ token, logprob: -0.5 });
  const piece = (content, fields) => ({
    choices: [{ delta: { content }, logprobs: { content: [{ ...token(content), ...fields }] } }],
  });
  const turn = raw(
    piece("A", { bytes: [65], top_logprobs: [token("B")] }),
    piece("!"),
    chunk({}, "stop"),
  );
  expect((await complete([turn], { logprobs: true, top_logprobs: 1 })).logprobs).toEqual({
    content: [
      { ...token("A"), bytes: [65], top_logprobs: [{ ...token("B"), bytes: [] }] },
      { ...token("!"), bytes: [], top_logprobs: [] },
    ],
    refusal: null,
  });
});

test("a Responses upstream's summaries and citations come through", async () => {
  const cited = { url: "https://tides.example", title: "Tides" };
  const summary = ["One.", "Two."].map((text) => ({ type: "summary_text", text }));
  const message = (text, ...annotations) => ({
    type: "message",
    content: [{ type: "output_text", text, annotations }],
  });
  const output = [
    { type: "reasoning", summary },
    message("I will search."),
    { type: "web_search_call", id: "ws_1", status: "completed", action: { type: "search" } },
    message("At noon.", { type: "url_citation", ...cited, start_index: 3, end_index: 7 }),
  ];
  const turn = raw(
    ...output.map((item, output_index) => ({
      type: "response.output_item.done",
      output_index,
      item,
    })),
    { type: "response.completed", response: { status: "completed", output } },
  );
  const choice = await complete([turn], { web_search_options: {} }, { api: "responses" });
  expect(choice.message).toMatchObject({
    reasoning_content: "One.\n\nTwo.",
    content: "I will search.\n\nAt noon.",
    annotations: [{ url_citation: { ...cited, start_index: 19, end_index: 23 } }],
  });
});

test("a client that reads summaries on the other API gets its reasoning once", async () => {
  const { gateway } = await startWithModel([{ reasoning: "Hmm.", ...DONE }]);
  const { message, chunks } = await chatOf(gateway).stream({}, { "user-agent": "ai-sdk/6" });
  expect(message.reasoning_content).toBe("Hmm.");
  expect(chunks.filter((chunk) => "usage" in chunk)).toEqual([]);
});

const sdkOf = ({ url }, options) => new OpenAI({ baseURL: `${url}/v1`, apiKey: "k", ...options });
const REQUEST = { model: "m", messages: [user("hi")] };

test("text is sent as it comes", async () => {
  const { turn, release } = heldTurn("Hello", " there.");
  const { gateway } = await startWithModel([turn]);
  const stream = sdkOf(gateway).chat.completions.stream(REQUEST).on("content", release);
  expect(await stream.finalContent()).toBe("Hello there.");
});

test("a refusal by the model's server is an HTTP status", async () => {
  const { gateway } = await startWithModel(() => refusal(404, "No such model."));
  for (const stream of [false, true]) {
    expect((await chatOf(gateway).refused({ stream })).message).toContain("No such model.");
  }
});

test("a failure after the stream began makes the SDK throw", async () => {
  const broken = raw(chunk({ content: "Hel" }), { error: { message: "Out of memory." } });
  const { gateway } = await startWithModel(() => broken);
  const { message, error } = await chatOf(gateway).stream(WITH_USAGE);
  expect([message.content, error.message]).toEqual(["Hel", expect.stringMatching(/Out of memory/)]);
  await expect(sdkOf(gateway).chat.completions.stream(REQUEST).finalContent())
    .rejects.toThrow(/Out of memory/);
  expect((await chatOf(gateway).refused()).message).toMatch(/Out of memory/);
});

test("keepalives change nothing for the SDK", async () => {
  const { gateway } = await startWithModel([{ text: "Hi.", calls: [{ id: "c1", name: "f" }] }]);
  const { events, response } = await gateway.stream({ tools: [{ type: "function", name: "f" }] });
  const chunks = new ChunkWriter(true);
  const body = events.map((event) => chunks.keepalive() + chunks.read([event])).join("") +
    chunks.end(response) + chunks.done;
  const fetch = () => Promise.resolve(new Response(body));
  const read = await sdkOf(gateway, { fetch }).chat.completions.stream(REQUEST).finalMessage();
  const expected = { content: "Hi.", tool_calls: [{ id: "c1", function: { arguments: "{}" } }] };
  expect([read, checkChatStream(body).message]).toMatchObject([expected, expected]);
});

test.each([
  ["no role", (body) => body.replace('"role":"assistant",', "")],
  ["no finish reason", (body) => body.replace('"tool_calls"}', "null}")],
  ["the wrong finish reason", (body) => body.replace('"tool_calls"}', '"stop"}')],
  ["a call with no type", (body) => body.replace('"type":"function",', "")],
  ["a gap among the calls", (body) => body.replaceAll(/(?<=_calls":\[\{"index":)0/g, "1")],
  ["another id", (body) => body.replace("chatcmpl-", "chatcmpl-x")],
  ["no end", (body) => body.replace("data: [DONE]\n\n", "")],
])("the checker refuses a stream with %s", async (_, spoil) => {
  const { gateway } = await startWithModel([{ calls: [{ name: "f" }] }]);
  const { body } = await chatOf(gateway).stream({ tools: [chatTool("f")] });
  expect(() => checkChatStream(spoil(body))).toThrow();
});
