// Models that do not stop by themselves. Those that take long to reach a limit are in test/real.
import { describe, expect, test } from "vitest";
import { answerOf, functionTool, itemsOf, scrape, startWithModel } from "../support/gateway.ts";
import { DONE, startWithTools } from "../support/mcp.ts";
import { APIS, callChunk, chunk, endless, raw, sse } from "../support/model.ts";

const CUT_OFF = { status: "incomplete", incomplete_details: { reason: "max_output_tokens" } };
const limits = { outputSize: "64 KiB" };

const repairsOf = async (gateway) =>
  Object.keys(await scrape(gateway)).filter((series) => series.includes("repairs")).join();

const delta = (type, delta, fields) => ({
  type: `response.${type}.delta`,
  output_index: 0,
  delta,
  ...fields,
});
const item = (phase, output_index, item) => ({
  type: `response.output_item.${phase}`,
  output_index,
  item,
});
const CALL = { type: "function_call", name: "s__write" };
const WORDS = "and so on ".repeat(10);

/** The n-th event of each kind of answer. */
const ANSWERS = [
  ["chat", "text", () => chunk({ content: WORDS })],
  ["chat", "white space", () => chunk({ content: " \n".repeat(50) })],
  ["chat", "reasoning", () => chunk({ reasoning_content: WORDS })],
  ["chat", "reasoning in tags", (n) => chunk({ content: n ? WORDS : "<think>" })],
  [
    "chat",
    "arguments",
    (n) => callChunk({ index: 0, ...n ? { args: WORDS } : { name: "s__write", args: '{"a":"' } }),
  ],
  [
    "chat",
    "a call as text",
    (n) => chunk({ content: n ? WORDS : '<tool_call>{"name":"s__write","arguments":{"a":"' }),
  ],
  ["chat", "calls", (n) => callChunk({ index: n, name: "s__write", args: `{"n":${n}}` })],
  ["chat", "calls to the client", (n) => callChunk({ index: n, name: "f", args: `{"n":${n}}` })],
  ["responses", "text", () => delta("output_text", WORDS)],
  ["responses", "parts", (n) => delta("output_text", "a ", { content_index: n })],
  ["responses", "reasoning", () => delta("reasoning_text", WORDS)],
  [
    "responses",
    "arguments",
    (n) => n ? delta("function_call_arguments", WORDS) : item("added", 0, CALL),
  ],
  ["responses", "calls", (n) => item("done", n, { ...CALL, arguments: `{"n":${n}}` })],
];

/** These hold nothing that counts as a token. */
const WITHOUT_TOKENS = [
  ["chat", "calls with no arguments", (n) => callChunk({ index: n, id: `${n}`, name: "s__write" })],
  ["chat", "arguments for no tool", () => callChunk({ index: 0, args: WORDS })],
  ["chat", "signatures", () => chunk({ reasoning_details: [{ type: "x", data: WORDS }] })],
  ["responses", "summaries", () => delta("reasoning_summary_text", WORDS)],
  ["responses", "hosted calls", (n) => item("done", n, { type: "web_search_call" })],
];

async function expectCutOff(api, eventAt, request, config, why) {
  const { gateway, model, mcp } = await startWithTools([endless(eventAt), DONE], {
    write: () => "ok",
  }, { api, ...config });
  const tools = [functionTool("f")];
  const { response } = await gateway.stream({ tools, ...request });
  expect(response).toMatchObject(CUT_OFF);
  await expect.poll(() => model.calls[0].closed).toBe(true);
  expect(await repairsOf(gateway)).toContain(why);

  expect(answerOf(await gateway.create({ tools, previous_response_id: response.id }))).toBe(
    "Done.",
  );
  expect(mcp.calls).toEqual([]);
  return response;
}

test.each([...ANSWERS, ...WITHOUT_TOKENS])(
  "%s: endless %s end at limits.outputSize",
  async (api, _, eventAt) => {
    await expectCutOff(api, eventAt, {}, { limits }, "endless_output");
  },
);

test.each(ANSWERS)("%s: endless %s end soon after max_output_tokens", async (api, _, eventAt) => {
  const request = { max_output_tokens: 50 };
  const response = await expectCutOff(api, eventAt, request, {}, "output_limit_ignored");
  expect(JSON.stringify(response.output).length).toBeLessThan(40_000);
});

test("limits.outputSize is for all the rounds of a response", async () => {
  const text = Array(40).fill("a".repeat(1024));
  const turn = (_, n) => ({ text, calls: [{ name: "s__write", arguments: { n } }] });
  const { gateway, mcp } = await startWithTools(turn, { write: () => "ok" }, { limits });
  const response = await gateway.create();
  expect(response).toMatchObject(CUT_OFF);
  expect([mcp.calls.length, answerOf(response).length]).toEqual([1, 65 * 1024]);
});

describe.each(APIS)("%s", (api) => {
  test("an answer that ends far past max_output_tokens is incomplete", async () => {
    const turn = { text: "word ".repeat(500), calls: [{ name: "s__write" }] };
    const { gateway, mcp } = await startWithTools([turn], { write: () => "ok" }, { api });
    expect(await gateway.create({ max_output_tokens: 16 })).toMatchObject(CUT_OFF);
    expect(mcp.calls).toEqual([]);
  });

  const tokens = (token) => Array(999).fill(token);
  test.each([
    ["words", tokens(" word")],
    ["long words", tokens(" internationalization")],
    ["rules", tokens("-".repeat(96))],
    ["indents", tokens(`;\n${" ".repeat(63)}`)],
    ["Chinese", tokens("中华人民共和国")],
    ["words, letter by letter", [...tokens(" example").join("")]],
    ["words, all at once", tokens(" word").join("")],
  ])("a server that keeps the limit is not cut off: %s", async (_, text) => {
    const { gateway } = await startWithModel([{ text }], { api });
    const response = await gateway.create({ max_output_tokens: 1000 });
    expect([response.status, answerOf(response)]).toEqual(["completed", [text].flat().join("")]);
  });

  test("the piece that crosses limits.outputSize may be the last", async () => {
    const { gateway } = await startWithModel([{ text: "a".repeat(100_000) }], { api, limits });
    expect((await gateway.create()).status).toBe("completed");
  });
});

test("logprobs do not count as text", async () => {
  const logprob = { token: "a", logprob: -1, bytes: [97] };
  const logprobs = { content: [{ ...logprob, top_logprobs: Array(20).fill(logprob) }] };
  const event = { choices: [{ delta: { content: "a" }, logprobs }] };
  const turn = raw(...Array(100).fill(event), chunk({}, "stop"));
  const { gateway } = await startWithModel([turn, endless(() => event)], { limits });
  expect((await gateway.create()).status).toBe("completed");
  expect(await gateway.create()).toMatchObject(CUT_OFF);
});

test("a long answer ends when limits.inFlight has no more room for it", async () => {
  const size = "4 MiB";
  const { gateway } = await startWithModel([endless(() => chunk({ content: WORDS.repeat(10) }))], {
    limits: { inFlight: size, requestSize: size, messageSize: size },
  });
  const response = await gateway.create();
  expect(response).toMatchObject(CUT_OFF);
  expect(answerOf(response).length).toBeLessThan(2 * 2 ** 20);
  expect(await repairsOf(gateway)).toContain("output_over_memory");
});

describe("a server that sends only keepalives", () => {
  const keepalives = (first, filler) => (response) => {
    response.writeHead(200).write(first);
    const timer = setInterval(() => response.write(filler), 20);
    response.on("close", () => clearInterval(timer));
  };
  const config = { limits: { upstreamSilence: "500 millis" } };

  test.each([
    ["comments from the start", ":\n\n", ": ping\n\n", "incomplete", ""],
    ["empty chunks", sse(chunk({ content: "So" })), sse(chunk({})), "incomplete", "So"],
    ["comments after the end", sse(chunk({ content: "So" }, "stop")), ":\n\n", "completed", "So"],
  ])("is hung up on: %s", async (_, first, filler, status, text) => {
    const { gateway, model } = await startWithModel([keepalives(first, filler)], config);
    const response = await gateway.create();
    expect([response.status, answerOf(response)]).toEqual([status, text]);
    await expect.poll(() => model.calls[0].closed).toBe(true);
  });
});

test("a call that is cut off reaches the client as incomplete", async () => {
  const eventAt = (n) => callChunk({ index: 0, ...n ? { args: WORDS } : { name: "f", args: "{" } });
  const { gateway } = await startWithModel([endless(eventAt)], { limits });
  const { response } = await gateway.stream({ tools: [functionTool("f")] });
  expect(itemsOf(response, "function_call")).toMatchObject([{ status: "incomplete" }]);
});
