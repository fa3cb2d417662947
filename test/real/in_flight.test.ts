import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Effect, FastCheck } from "effect";
import { expect, onTestFinished, test } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { valueCounter } from "../../src/domain/json_text.ts";
import { makeMemoryBudget } from "../../src/services/admission/memory_budget.ts";
import { messageLimiters } from "../../src/services/tools/mcp/message_limiter.ts";
import {
  ANN,
  answerOf,
  apiKeys,
  BOB,
  inFlightOf,
  itemsOf,
  scrape,
  startWithModel,
} from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import {
  calling,
  DONE,
  startMcp,
  startWithTools,
  stdioServer,
  thenAnswer,
} from "../support/mcp.ts";
import { chunk, heldTurn, raw } from "../support/model.ts";
import { connect } from "../support/socket.ts";

const MiB = 2 ** 20;
const limits = { inFlight: MiB, requestSize: MiB, messageSize: MiB };
const LARGE = "word ".repeat(100_000);
const NAMES_THE_LIMIT = expect.stringContaining("limits.inFlight");

/** Sends `size` bytes of a body that never ends. Returns a function that disconnects. */
async function stallUpload(gateway, size, headers = {}) {
  const upload = request(`${gateway.url}/v1/responses`, { method: "POST", headers });
  upload.on("error", () => undefined).write(" ".repeat(size));
  onTestFinished(() => void upload.destroy());
  await expect.poll(() => inFlightOf(gateway)).toBe(size);
  return async () => {
    upload.destroy();
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  };
}

test.each([
  ["with its length", (text) => text],
  ["in chunks", (text) => new Blob([text]).stream()],
])("a body sent %s waits while the memory budget is full, and then gets 503", async (_, bodyOf) => {
  const held = heldTurn("Ebb", ".");
  const { gateway } = await startWithModel((_, position) => position === 0 ? held.turn : DONE, {
    limits,
  });
  const send = () =>
    gateway.post("", {
      body: bodyOf(JSON.stringify({ model: "m", input: LARGE })),
      duplex: "half",
    });
  const first = await gateway.post({ stream: true, input: "tide ".repeat(200_000), store: false });
  const full = await inFlightOf(gateway);

  const http = await send();
  expect([http.status, http.headers.get("retry-after"), (await http.json()).error])
    .toMatchObject([503, "1", { code: "overloaded", message: NAMES_THE_LIMIT }]);
  expect(answerOf(await gateway.create())).toBe("Done.");

  const waiting = send();
  await sleep(500);
  expect(await inFlightOf(gateway)).toBeLessThan(full + LARGE.length);
  held.release();
  await first.text();
  expect((await waiting).status).toBe(200);
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("an upload holds room for its declared length only at first", async () => {
  const { gateway } = await startWithModel(() => DONE, { limits });
  await stallUpload(gateway, 100_000, { "content-length": MiB });
  expect(answerOf(await gateway.create({ input: LARGE }))).toBe("Done.");
});

test("a declared Content-Length reserves no memory", async () => {
  const { gateway } = await startWithModel(() => DONE, { limits });
  await stallUpload(gateway, 10, { "content-length": MiB });
  expect(answerOf(await gateway.create({ input: LARGE }))).toBe("Done.");
});

test("a body of tiny values counts for what it would take once parsed", async () => {
  const { gateway } = await startWithModel(() => DONE, { limits });
  const values = Array(20_000).fill(0);
  expect(await gateway.refused({ values })).toMatchObject({
    status: 413,
    message: NAMES_THE_LIMIT,
  });
  expect(answerOf(await gateway.create({ input: JSON.stringify(values) }))).toBe("Done.");
});

test.each(["語", "\\u8a9e"])("text with one %s in it counts double", async (wide) => {
  const padding = "word ".repeat(120_000);
  const { gateway } = await startWithModel(
    () => raw(JSON.stringify(chunk({ content: `WIDE${padding}` }, "stop")).replace("WIDE", wide)),
    { limits },
  );
  expect(await gateway.refused(`{"model":"m","input":"${wide}${padding}"}`))
    .toMatchObject({ status: 413, message: NAMES_THE_LIMIT });
  expect(await gateway.refused()).toMatchObject({ status: 503, message: NAMES_THE_LIMIT });
});

test.each(["stdio", "http", "json", "sse"])(
  "a result over %s fails its call if the memory budget stays full",
  async (transport) => {
    const repeat = ({ text, times }) => text.repeat(times);
    const server = transport === "stdio"
      ? stdioServer()
      : { url: (await startMcp({ repeat }, { transport })).url };
    const { turn, release } = heldTurn("Half", "");
    const script = thenAnswer(calling(["repeat", { text: "word ", times: 100_000 }]));
    const { gateway } = await startWithModel(
      (body) => body.user ? turn : script(body),
      { limits, mcpServers: { s: { ...server, attach: true } } },
    );
    const call = async () => itemsOf(await gateway.create(), "mcp_call")[0];
    // Not a stalled upload, which would be cut off while the result waits.
    const held = await gateway.post({ user: "u", input: "x".repeat(700_000), stream: true });

    expect(await call()).toMatchObject({ status: "failed", error: { message: NAMES_THE_LIMIT } });
    release();
    await held.text();
    expect((await call()).output).toBe(LARGE);
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  },
);

test("an MCP message waits for more than 10 seconds while those before it get room", () =>
  Effect.gen(function* () {
    const budget = makeMemoryBudget(MiB, () => false);
    const [full, leaving, older] = [0, 1, 2].map(() => budget.account("").reservation());
    full.forceReserve(700_000);
    leaving.forceReserve(300_000);
    older.enqueue(300_000, () => undefined);
    const { makeLimiter } = yield* messageLimiters(MiB, budget, "");
    const added = makeLimiter().add(Buffer.from(LARGE));
    yield* Effect.promise(() => expect.poll(budget.shortages).toBe(3));
    leaving.release();
    // It finds no room once more when its first wait has run out.
    yield* Effect.promise(() => expect.poll(budget.shortages).toBe(4));
    full.release();
    expect(yield* Effect.promise(() => added)).toBeUndefined();
  }).pipe(Effect.scoped, Effect.runPromise));

test("a result's text stays counted until its response ends", async () => {
  const finish = latch();
  const { gateway, model } = await startWithTools(
    [calling("read"), (response) => finish.opened.then(() => response.writeHead(400).end())],
    { read: () => LARGE },
  );
  const answer = gateway.post({});
  await expect.poll(() => model.requests.length).toBe(2);
  expect(await inFlightOf(gateway)).toBeGreaterThan(LARGE.length);
  finish.open();
  await answer;
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("a large upstream event fails its response while the memory budget is full", async () => {
  const { gateway } = await startWithModel(() => ({ text: [LARGE] }), { limits });
  const disconnect = await stallUpload(gateway, 700_000);
  expect(await gateway.refused()).toMatchObject({ status: 503, message: NAMES_THE_LIMIT });
  await disconnect();
  expect(answerOf(await gateway.create())).toBe(LARGE);
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("small messages are not counted, however many there are", async () => {
  const text = Array(20_000).fill("word ");
  const { gateway } = await startWithTools([calling("read"), { text }], { read: () => "ok" }, {
    limits,
  });
  await stallUpload(gateway, 700_000);
  expect(answerOf(await gateway.create())).toBe(text.join(""));
});

test("a large answer to a GET gets 503 while the memory budget is full", async () => {
  const { gateway } = await startWithModel(() => DONE, { limits });
  const { id } = await gateway.create({ instructions: LARGE });
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
  const get = () => fetch(`${gateway.url}/v1/responses/${id}`);
  const disconnect = await stallUpload(gateway, 700_000);
  expect((await get()).status).toBe(503);
  await disconnect();
  expect((await (await get()).json()).instructions).toBe(LARGE);
});

test("a tenant that has used its share is refused, and another tenant is not", async () => {
  const { turn, release } = heldTurn("Half", "");
  const { gateway } = await startWithTools(
    (body) => body.user ? turn : thenAnswer(calling("read"))(body),
    { read: () => LARGE.slice(0, 300_000) },
    { apiKeys, limits: { ...limits, inFlight: 2 * MiB } },
  );
  const held = await gateway.post({ user: "u", input: LARGE + LARGE, stream: true }, {
    headers: ANN,
  });
  const callOf = async (headers) => itemsOf(await gateway.create({}, headers), "mcp_call")[0];

  expect(await gateway.refused({ input: LARGE }, ANN))
    .toMatchObject({ status: 503, message: expect.stringContaining("your share") });
  expect(await callOf(ANN)).toMatchObject({
    status: "failed",
    error: { message: NAMES_THE_LIMIT },
  });
  expect(answerOf(await gateway.create({ input: LARGE }, BOB))).toBe("Done.");
  await expect.poll(() => scrape(gateway, BOB).then((all) => all.sluice_in_flight_bytes))
    .toBeLessThan(MiB);
  expect(await callOf(BOB)).toMatchObject({ status: "completed" });
  release();
  await held.text();
});

test("one tenant's requests do not push another's responses out of its socket", async () => {
  const { turn, release } = heldTurn("Half", "");
  const { gateway } = await startWithModel([turn, DONE, DONE], { apiKeys, limits });
  const held = await gateway.post({ input: "x".repeat(600_000), stream: true }, { headers: ANN });
  const socket = await connect(gateway, { headers: BOB });
  const { id } = await socket.create({ store: false });
  expect(answerOf(await socket.create({ store: false, previous_response_id: id }))).toBe("Done.");
  release();
  await held.text();
});

test("a size that could never fit is a mistake in the config", () => {
  expect(decodeConfig({ limits: { messageSize: "1 GiB" } }).left.message)
    .toBe("limits.inFlight must be at least limits.messageSize.");
});

test("values are counted the same wherever the text is split, and not inside strings", () => {
  const inside = (value) =>
    typeof value === "object" && value !== null
      ? Object.values(value).reduce((sum, child) => sum + 1 + inside(child), 0) || 1
      : 0;
  const { assert, jsonValue, nat, property } = FastCheck;
  assert(
    property(jsonValue(), nat(), (value, cut) => {
      const all = [value, '\\",[{\\'];
      const text = JSON.stringify(all);
      const [count, at] = [valueCounter(), cut % text.length];
      expect(count(text.slice(0, at)) + count(text.slice(at))).toBe(inside(all));
    }),
    { seed: 6, numRuns: 500 },
  );
});
