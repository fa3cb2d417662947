// What is counted, as `GET /v1/usage` shows it.
import { expect, test } from "vitest";
import { NO_COUNTS } from "../../src/domain/usage.ts";
import { chatOf as longChat, promptTokens, startStrict } from "../context/strict_model.ts";
import { HOUR, travel } from "../store/support.ts";
import { chatOf } from "../support/chat.ts";
import { user } from "../support/codex.ts";
import {
  ANN,
  apiKeys,
  BOB,
  ended,
  openAiError,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { messagesClientOf } from "../support/messages.ts";
import { callChunk, chunk, heldTurn, raw, refusal, sse, startModel } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { costing, leaveAfter, logged, totalOf, usageOf } from "./support.ts";

const FORTY_BYTES = "0123456789".repeat(4);

const promptOf = async ({ url }, body = { model: "m", input: "hi" }) =>
  (await (await fetch(`${url}/v1/responses/input_tokens`, {
    method: "POST",
    body: JSON.stringify(body),
  })).json()).input_tokens;

test("every API is counted for its caller, under the model that served it", async () => {
  const { gateway } = await startWithModel(() => costing(100, 10), {
    apiKeys,
    upstream: { aliases: { best: "m" } },
  });
  await gateway.create({ model: "best" }, ANN);
  await gateway.stream({ store: false }, ANN);
  await gateway.stream({ background: true }, ANN);
  await chatOf(gateway).create({}, ANN);
  await messagesClientOf(gateway).stream({}, ANN);
  const socket = await connect(gateway, { headers: ANN });
  socket.send();
  await socket.response();
  await gateway.create({}, BOB);

  const counts = { ...NO_COUNTS, input_tokens: 600, output_tokens: 60, model_calls: 6 };
  const day = expect.stringMatching(/^\d{4}-\d\d-\d\d$/);
  expect(await usageOf(gateway, ANN)).toEqual({
    object: "list",
    from: day,
    to: day,
    data: [{ day, tenant: "ann", upstream: "local", model: "m", ...counts }],
    total: counts,
    tokens_per_day: null,
  });
  expect(await totalOf(gateway, BOB, "?tenant=ann")).toMatchObject({ input_tokens: 100 });
  expect((await fetch(`${gateway.url}/v1/usage`)).status).toBe(401);
});

test("cached and reasoning tokens are kept, and an absurd count is bounded", async () => {
  const answer = (usage) => raw(chunk({ content: "Hi" }, "stop"), { choices: [], usage }, "[DONE]");
  const { gateway } = await startWithModel([
    answer({ prompt_tokens: 9, cached_tokens: 4, completion_tokens: 5, reasoning_tokens: 3 }),
    answer({ prompt_tokens: 1, completion_tokens: 1e308 }),
  ]);
  await gateway.create();
  expect(await totalOf(gateway)).toMatchObject({ cached_tokens: 4, reasoning_tokens: 3 });
  await gateway.create();
  expect(await totalOf(gateway)).toMatchObject({ output_tokens: 1e12 + 5 });
});

test("the rounds and calls before a failure count, and a refused call does not", async () => {
  const { gateway } = await startWithTools(
    [refusal(401, "No."), costing(50, 5, calling("a", "a", "unknown")), refusal(401, "No.")],
    { a: () => "ok" },
  );
  await gateway.refused();
  expect((await usageOf(gateway)).data).toEqual([]);
  await gateway.refused();
  expect(await totalOf(gateway))
    .toEqual({ ...NO_COUNTS, input_tokens: 50, output_tokens: 5, model_calls: 1, tool_calls: 2 });
});

test.each([
  ["reports no usage", { text: FORTY_BYTES }],
  ["dies midway", raw(chunk({ content: FORTY_BYTES }))],
  ["dies in a call", raw(callChunk({ index: 0, id: "c", name: "f", args: FORTY_BYTES }))],
])("a call is estimated if its server %s", async (_, turn) => {
  const { gateway } = await startWithModel([turn]);
  const input_tokens = await promptOf(gateway);
  await gateway.stream();
  expect(await totalOf(gateway))
    .toEqual({ ...NO_COUNTS, input_tokens, output_tokens: 10, model_calls: 1, estimated_calls: 1 });
});

test.each([
  ["Responses", (gateway, init) => gateway.post({ stream: true }, init)],
  ["Chat", (gateway, init) => chatOf(gateway).post({ stream: true }, init)],
  ["Messages", (gateway, init) => messagesClientOf(gateway).post({ stream: true }, init)],
])("a %s stream that its client leaves is counted, and logged the same", async (_, post) => {
  const { gateway } = await startWithModel([heldTurn(FORTY_BYTES, "never").turn]);
  const input = await promptOf(gateway);
  await leaveAfter(FORTY_BYTES, (init) => post(gateway, init));
  await expect.poll(() => logged(gateway, /POST.*outcome=cancelled/))
    .toMatchObject([{ input_tokens: `${input}`, output_tokens: "10" }]);
  expect(await totalOf(gateway)).toMatchObject({ input_tokens: input, output_tokens: 10 });
});

test("leaving before the first token does not make the prompt free", async () => {
  const { gateway, model } = await startWithModel([() => undefined]);
  const input_tokens = await promptOf(gateway);
  const abort = new AbortController();
  const request = gateway.post({}, { signal: abort.signal }).catch(() => undefined);
  await expect.poll(() => model.requests).toHaveLength(1);
  abort.abort();
  await request;
  await expect.poll(() => totalOf(gateway)).toMatchObject({ input_tokens, output_tokens: 0 });
});

test("a background response gets a log line of its own, also when it is cancelled", async () => {
  const stalls = (response) => response.writeHead(200).write(sse(chunk({ content: FORTY_BYTES })));
  const { gateway } = await startWithModel([costing(7, 3), stalls]);
  const first = await ended(gateway, (await gateway.create({ background: true })).id);
  const { id } = await gateway.create({ background: true, input: "more" });
  const url = `${gateway.url}/v1/responses/${id}`;
  await leaveAfter(FORTY_BYTES, (init) => fetch(`${url}?stream=true`, init));
  await fetch(`${url}/cancel`, { method: "POST" });
  await expect.poll(() => logged(gateway, /A background response ended/)).toMatchObject([
    { tenant: "default", response: first.id, outcome: "completed", input_tokens: "7" },
    { response: id, outcome: "cancelled", output_tokens: "10" },
  ]);
  expect(await totalOf(gateway)).toMatchObject({ output_tokens: 13, model_calls: 2 });
});

test.each([
  ["its round is answered", "responses", () => DONE],
  ["its round fails", "responses", () => refusal(401, "No.")],
  ["it is for a compaction", "responses/compact", () => DONE],
])("a summary is counted once when %s", async (how, path, script) => {
  const { gateway, summaries, answered } = await startStrict(script);
  const body = JSON.stringify({ model: "m", input: [...longChat(60), user("And now?")] });
  await (await fetch(`${gateway.url}/v1/${path}`, { method: "POST", body })).text();
  const calls = [...summaries, ...how === "its round is answered" ? answered : []];
  expect(summaries.length).toBeGreaterThan(1);
  expect(await totalOf(gateway)).toMatchObject({
    input_tokens: calls.map(promptTokens).reduce((a, b) => a + b),
    model_calls: calls.length,
  });
});

test("a summary that its client leaves is counted, and the refusal before it is not", async () => {
  const tooLong = refusal(400, "This model's maximum context length is 4096 tokens.");
  const { gateway, model } = await startWithModel([tooLong, () => undefined]);
  const abort = new AbortController();
  const input = [...longChat(60), user("And now?")];
  const request = gateway.post({ input }, { signal: abort.signal }).catch(() => undefined);
  await expect.poll(() => model.requests).toHaveLength(2);
  abort.abort();
  await request;
  await expect.poll(() => logged(gateway, /outcome=cancelled/)).toHaveLength(1);
  const { input_tokens, model_calls } = await totalOf(gateway);
  expect([model_calls, input_tokens < 4096]).toEqual([1, true]);
  expect(logged(gateway, /outcome=cancelled/)).toMatchObject([{ input_tokens: `${input_tokens}` }]);
});

test("each round counts for the upstream that served it", async () => {
  const spare = await startModel([costing(20, 2)]);
  const first = await startModel((_, position) =>
    position === 0 ? costing(10, 1, calling("a")) : refusal(503, "Down.")
  );
  const gateway = await startGateway({
    upstreams: {
      first: { url: first.url, fallback: { upstream: "spare", model: "small" } },
      spare: { url: spare.url },
    },
    mcpServers: { s: { url: (await startMcp({ a: () => "ok" })).url, attach: true } },
  });
  await gateway.create();
  expect((await usageOf(gateway)).data).toMatchObject([
    { upstream: "first", model: "m", input_tokens: 10, model_calls: 1, tool_calls: 1 },
    { upstream: "spare", model: "small", input_tokens: 20, model_calls: 1, tool_calls: 0 },
  ]);
  await expect.poll(() => logged(gateway, /POST/))
    .toMatchObject([{ model: "small", input_tokens: "30" }]);
});

test("embeddings count by the server's number, or else by an estimate", async () => {
  const answer = (usage) => ({ status: 200, body: JSON.stringify({ data: [], usage }) });
  const { gateway } = await startWithModel(
    [answer({ prompt_tokens: 30 }), answer(), refusal(400, "No.")],
    { apiKeys },
  );
  const body = JSON.stringify({ model: "e", input: [[1, 2, 3], [4, 5]] });
  for (const status of [200, 200, 400]) {
    const http = await fetch(`${gateway.url}/v1/embeddings`, {
      method: "POST",
      body,
      headers: BOB,
    });
    expect(http.status).toBe(status);
  }
  expect((await usageOf(gateway, BOB)).data)
    .toMatchObject([{ model: "e", input_tokens: 35, model_calls: 2, estimated_calls: 1 }]);
});

test("each UTC day has its own row, and a range chooses among them", async () => {
  const { gateway } = await startWithModel(() => costing(1, 1));
  travel(Date.parse("2030-01-31T23:30Z") - Date.now());
  await gateway.create();
  travel(HOUR);
  await gateway.create();
  const days = async (query) => (await usageOf(gateway, {}, query)).data.map(({ day }) => day);
  expect(await days("")).toEqual(["2030-01-31", "2030-02-01"]);
  expect(await days("?from=2030-02-01")).toEqual(["2030-02-01"]);
  expect(await days("?to=2030-01-31")).toEqual(["2030-01-31"]);
  expect(await usageOf(gateway)).toMatchObject({ from: "2030-01-03", to: "2030-02-01" });
});

test.each([
  ["from=yesterday", "from"],
  ["to=2026-02-30", "to"],
  ["to=2026-13-01", "to"],
  ["to=0000-01-01", "to"],
  ["from=2026-03-02&to=2026-03-01", "from"],
  ["from=2020-01-01&to=2026-03-01", "from"],
])("the range %s is refused", async (query, param) => {
  const { gateway } = await startWithModel([]);
  expect(await openAiError(await fetch(`${gateway.url}/v1/usage?${query}`)))
    .toMatchObject({ status: 400, param });
});
