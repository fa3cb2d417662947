import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { answerOf, eventsOf, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, sse } from "../support/model.ts";

const SILENT = () => undefined;
const MID_TEXT = (response) => response.write(sse(chunk({ content: "Half" })));

/** Posts with node:http, which reads only when asked to and has no timeouts. */
const open = (gateway, stream) =>
  request(`${gateway.url}/v1/responses`, { method: "POST" }).on("error", () => undefined)
    .end(JSON.stringify({ model: "m", input: "hi", stream }));

describe.each([true, false])("a client that disconnects, with stream: %s,", (stream) => {
  test.each([["during prefill", SILENT], ["mid-text", MID_TEXT]])(
    "%s aborts the upstream",
    async (when, reply) => {
      const { gateway, model } = await startWithModel([reply, DONE], {
        limits: { openResponses: 1 },
      });
      const client = open(gateway, stream);
      await (stream && when === "mid-text"
        ? once(client, "response")
        : expect.poll(() => model.calls.length).toBe(1));
      client.destroy();
      await expect.poll(() => model.calls[0].closed).toBe(true);
      await expect.poll(async () => (await gateway.post({})).status).toBe(200);
    },
  );

  test("mid-tool cancels the tool and starts no further round", async () => {
    let cancelled = false;
    const hang = (_, { signal }) => once(signal, "abort").then(() => cancelled = true);
    const { gateway, model, mcp } = await startWithTools([calling("hang", "hang"), DONE], { hang });
    const client = open(gateway, stream);
    await expect.poll(() => mcp.calls.length).toBe(1);
    client.destroy();
    await expect.poll(() => cancelled).toBe(true);
    await gateway.stop();
    expect([model.requests.length, mcp.calls.length]).toEqual([1, 1]);
  });
});

test("a client that stops reading pauses the upstream, and little is buffered", async () => {
  const frame = sse(chunk({ content: "x".repeat(1000) }));
  const upstream = { sent: 0, finishing: false };
  const flood = async (response) => {
    // The cap is far past what the sockets can hold, and keeps a failing test bounded.
    for (; !upstream.finishing && upstream.sent < 200_000; upstream.sent++) {
      if (!response.write(frame)) await once(response, "drain");
    }
    response.end(sse(chunk({}, "stop")));
  };
  const { gateway } = await startWithModel([flood]);
  const [response] = await once(open(gateway, true), "response");

  for (let before = -1; upstream.sent !== before; await sleep(500)) before = upstream.sent;
  expect(upstream.sent * frame.length).toBeLessThan(32 * 2 ** 20);
  upstream.finishing = true;
  expect(answerOf(checkStream(eventsOf(await text(response))))).toHaveLength(upstream.sent * 1000);
});

test("one connection to the upstream serves many responses", async () => {
  const { gateway, model } = await startWithModel(() => DONE);
  let connections = 0;
  model.server.on("connection", () => connections++);
  for (let i = 0; i < 5; i++) await gateway.stream();
  expect(connections).toBe(1);
});

test.each([["before its headers", SILENT], ["mid-text", MID_TEXT]])(
  "an upstream that goes silent %s times out at limits.upstreamSilence",
  async (_, reply) => {
    const { gateway } = await startWithModel([reply], { limits: { upstreamSilence: "200ms" } });
    expect(await gateway.refused()).toMatchObject({
      status: 504,
      message: expect.stringContaining("limits.upstreamSilence"),
    });
  },
);
