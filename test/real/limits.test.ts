// Each limit on a size or a count is tried at its default, and each on a time is shortened. That a
// refusal is quick shows in its coming while those who were let in are still held.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { functionTool, itemsOf } from "../support/gateway.ts";
import { latch, serveOnLoopback } from "../support/loopback.ts";
import { calling, startMcp, stdioServer, thenAnswer } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import {
  countOutcomes,
  MiB,
  paddedJson,
  sendConcurrently,
  startSink,
  startWithSmallHeap,
  writePieces,
} from "./support/load.ts";

const eventually = (read) => expect.poll(read, { timeout: 240_000 });

const NEVER = new Promise(() => undefined);
const REQUEST = '{"model":"m","input":"hi","extra":';
const textOf = (mebibytes) => paddedJson('{"model":"m","input":"', mebibytes, '"}');
const lengthOf = (pieces) => ({
  "content-length": pieces.reduce((size, piece) => size + piece.length, 0),
});

/** With many requests at once, `limits.inFlight` may run out before one passes its own limit. */
function expectRefused(answers, own, crowded) {
  const { [own]: atOwn = 0, [crowded]: _, ...others } = countOutcomes(answers);
  expect([atOwn > 0, others]).toEqual([true, {}]);
}

describe("requests", () => {
  test("that are too large, too deep, or have too many tools or values", async () => {
    const model = await startSink(NEVER);
    const gateway = await startWithSmallHeap(model);
    const tools = Array.from({ length: 2001 }, (_, i) => functionTool(`f${i}`));
    const send = (...args) => sendConcurrently(gateway, ...args).all;

    expect(countOutcomes(await send(32, [REQUEST], lengthOf(textOf(64))))).toEqual({
      "413 requestSize": 32,
    });
    expectRefused(await send(12, textOf(64)), "413 requestSize", "503 inFlight");
    expectRefused(
      await send(12, paddedJson(REQUEST, 60, "", "[")),
      "400 jsonDepth",
      "503 inFlight",
    );
    const values = paddedJson(`${REQUEST}[`, 60, "{}]}", "{},");
    expectRefused(await send(12, values), "413 inFlight", "503 inFlight");
    expect(countOutcomes(await send(32, { tools }))).toEqual({ "400 tools": 32 });
    expect(model.received).toBe(0);
    await gateway.expectIdle();
  });

  test.each([
    ["of 63 MiB", 12, textOf(63)],
    ["of 63 MiB that is not Latin-1", 12, paddedJson('{"model":"m","input":"語', 63, '"}')],
    ["of 8 MiB", 64, textOf(8)],
    ["of half a million objects", 12, [`${REQUEST}[${"{},".repeat(500_000)}{}]}`]],
  ])("%s, when there are more than fit in flight", async (_, count, body) => {
    const answer = latch();
    const model = await startSink(answer.opened);
    const gateway = await startWithSmallHeap(model);
    const { answers, all } = sendConcurrently(gateway, count, body);
    await eventually(() => answers.length + model.received).toBeGreaterThanOrEqual(count);
    const refused = answers.length;
    expect(
      answers.map(({ retryAfter, status }) => retryAfter ?? status),
      gateway.stderr.slice(-2000),
    )
      .toEqual(Array(refused).fill("1"));

    answer.open();
    expect(countOutcomes(await all)).toEqual({ "200": count - refused, "503 inFlight": refused });
    await gateway.expectIdle();
  });

  test("past 2,000 open responses", async () => {
    const answer = latch();
    const model = await startSink(answer.opened);
    const gateway = await startWithSmallHeap(model);
    const held = [];
    // In waves that fit in the queue of connections that wait to be accepted.
    while (held.length < 5) {
      held.push(sendConcurrently(gateway, 400).all);
      await eventually(() => model.received).toBe(held.length * 400);
    }
    expect(countOutcomes(await sendConcurrently(gateway, 100).all)).toEqual({
      "503 openResponses": 100,
    });
    answer.open();
    expect(countOutcomes((await Promise.all(held)).flat())).toEqual({ "200": 2000 });
    await gateway.expectIdle();
  });
});

describe("a model server", () => {
  const event = (mebibytes) =>
    paddedJson(
      'data: {"choices":[{"delta":{"content":"',
      mebibytes,
      '"},"finish_reason":"stop"}]}\n\n',
    );

  test("that sends events which are too large", async () => {
    const gateway = await startWithSmallHeap(
      await startModel(() => (http) => writePieces(event(70), http)),
    );
    expectRefused(await sendConcurrently(gateway, 12).all, "502 messageSize", "503 inFlight");
    await gateway.expectIdle();
  });

  test("that sends more large events than fit in flight", async () => {
    const gateway = await startWithSmallHeap(
      await startModel(() => (http) => writePieces(event(60), http)),
    );
    expectRefused(await sendConcurrently(gateway, 12).all, "503 inFlight", "200");
    await gateway.expectIdle();
  });

  test("that goes silent", async () => {
    const gateway = await startWithSmallHeap(await startSink(NEVER), {
      limits: { upstreamSilence: 1 },
    });
    expect(countOutcomes(await sendConcurrently(gateway, 100).all)).toEqual({
      "504 upstreamSilence": 100,
    });
  });

  test("that never stops calling tools", async () => {
    const mcpServers = { s: stdioServer({ attach: true }) };
    const model = await startModel((_, position) => calling(["pid", { position }]));
    const gateway = await startWithSmallHeap(model, { mcpServers });
    const endings = (await sendConcurrently(gateway, 8).all)
      .map(({ body }) => [body.incomplete_details.reason, itemsOf(body, "mcp_call").length]);
    expect(endings).toEqual(Array(8).fill(["max_messages", 64]));
    await eventually(() => gateway.stderr).toMatch(/past 64 rounds \(limits\.rounds\)/);
  });
});

describe("MCP servers", () => {
  async function startAnswering(mebibytes) {
    const intercept = (_, http, body) =>
      body?.method === "tools/call" && writePieces(
        paddedJson(
          `{"jsonrpc":"2.0","id":${body.id},"result":{"content":[{"type":"text","text":"`,
          mebibytes,
          '"}]}}',
          "a word ",
        ),
        http.writeHead(200, { "content-type": "application/json" }),
      );
    const { url } = await startMcp({ read: () => "" }, { intercept });
    const model = await startModel(thenAnswer(calling("read")));
    return {
      model,
      gateway: await startWithSmallHeap(model, { mcpServers: { s: { url, attach: true } } }),
    };
  }

  test("whose results are too large", async () => {
    const { gateway } = await startAnswering(70);
    expectRefused(await sendConcurrently(gateway, 12).all, "200 messageSize", "200 inFlight");
    await gateway.expectIdle();
  });

  test("whose results are too large, on stdio", async () => {
    const model = await startModel(
      thenAnswer(calling(["repeat", { text: "word", times: 17 * MiB }])),
    );
    const gateway = await startWithSmallHeap(model, {
      mcpServers: { s: stdioServer({ attach: true }) },
    });
    expect(countOutcomes(await sendConcurrently(gateway, 6).all)).toEqual({ "200 messageSize": 6 });
    await gateway.expectIdle();
  });

  test("with more large results than fit in flight", async () => {
    const { gateway, model } = await startAnswering(60);
    const answers = await sendConcurrently(gateway, 12).all;
    expect(countOutcomes(answers)).toEqual({ "200": 12 });
    const shown = model.requests.flatMap(resultsIn).filter((text) => text.includes("a word"));
    expect(shown.length).toBeGreaterThan(0);
    expect(shown.filter((text) => Buffer.byteLength(text) > 32 * 1024)).toEqual([]);
    await gateway.expectIdle();
  });

  test.each([
    ["stdioProcesses", 32, () => ({ command: "sleep", args: [300] })],
    ["mcpConnections", 256, async () => ({ url: (await serveOnLoopback(() => NEVER)).url })],
  ])("past limits.%s", async (name, limit, silentServer) => {
    const s = { ...await silentServer(), attach: true, isolation: "conversation" };
    const gateway = await startWithSmallHeap(await startSink(NEVER), { mcpServers: { s } });
    const { answers, leave } = sendConcurrently(gateway, limit + 20);
    await eventually(() => countOutcomes(answers)).toEqual({ [`424 ${name}`]: 20 });
    leave();
    await gateway.expectIdle();
  });

  test.each([
    ["toolSilence", { timeout: 1 }, {}, (_, { signal }) => once(signal, "abort").then(() => "")],
    ["toolTotal", { timeout: 8 }, { toolTotal: 9 }, async (_, { signal, progress }) => {
      while (!signal.aborted) await Promise.all([progress(), sleep(500)]);
      return "";
    }],
  ])("past limits.%s", async (name, server, limits, slow) => {
    const mcpServers = { s: { url: (await startMcp({ slow })).url, attach: true, ...server } };
    const model = await startModel(thenAnswer(calling("slow")));
    const gateway = await startWithSmallHeap(model, { mcpServers, limits });
    expect(countOutcomes(await sendConcurrently(gateway, 32).all)).toEqual({ [`200 ${name}`]: 32 });
  });
});
