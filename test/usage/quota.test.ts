// `tokensPerDay`.
import { Effect, Layer } from "effect";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { Store } from "../../src/mod.ts";
import { approvalResponse } from "../history/support.ts";
import { KEY, outputsOf, startReplicas } from "../retries/support.ts";
import { HOUR, sqliteUrl, travel } from "../store/support.ts";
import { chatOf } from "../support/chat.ts";
import {
  ANN,
  apiKeys,
  BOB,
  itemsOf,
  mcpTool,
  openAiError,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { calling, startWithTools } from "../support/mcp.ts";
import { messagesClientOf } from "../support/messages.ts";
import { heldTurn, refusal, resultsIn } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { costing, leaveAfter, totalOf, usageOf } from "./support.ts";

const tenantLimits = { "*": { tokensPerDay: 100 } };
const OVER = { status: 429, code: "insufficient_quota" };

const travelTo = (time) => travel(Date.parse(`2030-01-01T${time}Z`) - Date.now());

test("a tenant at its quota is refused on every API until midnight, and can still read", async () => {
  travelTo("22:00");
  const { gateway, model } = await startWithModel(() => costing(40, 10), { apiKeys, tenantLimits });
  const post = (path, body) =>
    fetch(`${gateway.url}/v1/${path}`, {
      method: "POST",
      body: JSON.stringify(body),
      headers: ANN,
    });
  const { id } = await gateway.create({}, ANN);
  await gateway.create({}, ANN);

  const refusals = [
    await gateway.refused({}, ANN),
    await gateway.refused({ stream: true }, ANN),
    await gateway.refused({ background: true }, ANN),
    await gateway.refused({}, { ...ANN, ...KEY }),
    await chatOf(gateway).refused({}, ANN),
    await openAiError(await post("embeddings", { model: "m", input: "hi" })),
    await openAiError(await post("responses/compact", { model: "m", input: "hi" })),
  ];
  expect(refusals).toMatchObject(refusals.map(() => OVER));
  const anthropic = await messagesClientOf(gateway).refused({}, ANN);
  expect(anthropic).toMatchObject({ status: 429, type: "rate_limit_error" });
  for (const { headers } of [...refusals, anthropic]) {
    expect(Math.ceil(headers.get("retry-after") / 600)).toBe(12);
    expect(headers.get("x-should-retry")).toBe("false");
  }
  const socket = await connect(gateway, { headers: ANN });
  socket.send();
  expect(await socket.refusal()).toMatchObject(OVER);
  expect(model.requests).toHaveLength(2);

  expect((await fetch(`${gateway.url}/v1/responses/${id}`, { headers: ANN })).status).toBe(200);
  expect((await post("responses/input_tokens", { model: "m", input: "hi" })).status).toBe(200);
  expect(await messagesClientOf(gateway).count({}, ANN)).toBeGreaterThan(0);
  expect(await usageOf(gateway, ANN)).toMatchObject({ tokens_per_day: 100 });
  await gateway.create({}, BOB);
  travel(2 * HOUR);
  await gateway.create({}, { ...ANN, ...KEY });
});

test("the SDK raises the error at once, unless midnight is near", async () => {
  travelTo("12:00");
  const { gateway } = await startWithModel(() => costing(100, 1), { tenantLimits });
  await gateway.create();
  const { responses } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" });
  await expect(responses.create({ model: "m", input: "hi" })).rejects.toMatchObject(OVER);
  travelTo("23:59:01");
  expect((await gateway.refused()).headers.has("x-should-retry")).toBe(false);
});

test("a quota holds at once after a restart, with the streams that the stop ended", async () => {
  const config = { store: sqliteUrl(), tenantLimits, retention: "1 second" };
  const { gateway, model } = await startWithModel([heldTurn("word ".repeat(100), "").turn], config);
  const { id } = await gateway.create({ background: true });
  await leaveAfter("word", (init) => fetch(`${gateway.url}/v1/responses/${id}?stream=true`, init));
  await gateway.stop();
  travel(2000);
  const again = await startGateway({ upstreams: { local: { url: model.url } }, ...config });
  expect(await again.refused()).toMatchObject(OVER);
  expect(await totalOf(again)).toMatchObject({ output_tokens: 125 });
});

test("a store of an application's own, which has no usage, still has a quota", async () => {
  const services = Layer.effect(Store, Effect.map(Store, ({ usage: _, ...rest }) => rest));
  const { gateway } = await startWithModel([costing(100, 1)], {
    tenantLimits,
    options: { services },
  });
  await gateway.create();
  expect(await gateway.refused()).toMatchObject(OVER);
  expect(await totalOf(gateway)).toMatchObject({ input_tokens: 100 });
});

test("a response that passes the quota runs to its end", async () => {
  const script = [costing(500, 1, calling("a")), costing(500, 1)];
  const { gateway } = await startWithTools(script, { a: () => "ok" }, { tenantLimits });
  expect(await gateway.create()).toMatchObject({ status: "completed" });
  expect(await gateway.refused({ input: "more" })).toMatchObject(OVER);
});

test("an approval that is refused over the quota runs once on the next day", async () => {
  travelTo("23:00");
  const { gateway, mcp } = await startWithTools(
    [costing(500, 1, calling("pay")), costing(1, 1)],
    { pay: () => "paid" },
    { tenantLimits },
  );
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asking = await gateway.create({ tools });
  const input = itemsOf(asking, "mcp_approval_request").map((item) => approvalResponse(item));
  const answer = { previous_response_id: asking.id, input, tools };
  expect([await gateway.refused(answer), mcp.calls]).toMatchObject([OVER, []]);
  travel(HOUR);
  expect([outputsOf(await gateway.create(answer)), mcp.calls.length]).toEqual([["paid"], 1]);
});

/** Pays, which uses up the quota, and then fails that many times before it answers. */
const failing = (times) => (body) =>
  resultsIn(body).length === 0
    ? costing(500, 1, calling("pay"))
    : times-- > 0
    ? refusal(401, "No.")
    : costing(20, 1);

test.each([[{}], [KEY]])(
  "a retry with %j finishes over the quota, and counts once",
  async (key) => {
    const { a, runs } = await startReplicas(sqliteUrl(), failing(1), { tenantLimits });
    expect((await a.refused({}, key)).status).toBe(424);
    expect(await a.refused({ input: "other" })).toMatchObject(OVER);
    expect(outputsOf(await a.create({}, key))).toEqual(["payment 1"]);
    if (key === KEY) await a.create({}, key);
    expect(runs("pay")).toBe(1);
    expect(await totalOf(a)).toMatchObject({ input_tokens: 520, model_calls: 2, tool_calls: 1 });
  },
);

test("retries are no endless way round the quota, and a refused one keeps its record", async () => {
  travelTo("23:00");
  const { a, runs } = await startReplicas(sqliteUrl(), failing(11), { tenantLimits });
  for (let i = 0; i <= 10; i++) expect((await a.refused({}, KEY)).status).toBe(424);
  expect(await a.refused({}, KEY)).toMatchObject(OVER);
  travel(HOUR);
  expect([outputsOf(await a.create({}, KEY)), runs("pay")]).toEqual([["payment 1"], 1]);
});
