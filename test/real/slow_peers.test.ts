// Clients, upstreams and tools that keep the gateway waiting on the real clock.
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, getGlobalDispatcher, setGlobalDispatcher } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { answerOf, startWithModel } from "../support/gateway.ts";
import { calling, startWithTools } from "../support/mcp.ts";
import { chunk, sse } from "../support/model.ts";
import { connect } from "../support/socket.ts";

test("fetch's own timeouts bind neither the upstream nor a tool", async () => {
  const original = getGlobalDispatcher();
  setGlobalDispatcher(new Agent({ headersTimeout: 1, bodyTimeout: 1 }));
  onTestFinished(() => setGlobalDispatcher(original));
  // Past the second or so that undici's timers take to fire.
  const pause = () => sleep(1600);
  const slowAnswer = (response) =>
    pause().then(() => response.end(sse(chunk({ content: "late" }, "stop"))));
  const { gateway } = await startWithTools([calling("slow"), slowAnswer], {
    slow: () => pause().then(() => "ok"),
  }, { mcp: { transport: "json" } });

  // Not with fetch, which has those timeouts now.
  const client = request(`${gateway.url}/v1/responses`, { method: "POST" })
    .end(JSON.stringify({ model: "m", input: "hi", stream: false }));
  const [response] = await once(client, "response");
  expect(JSON.parse(await text(response)).output.slice(1)).toMatchObject([{ output: "ok" }, {
    content: [{ text: "late" }],
  }]);
});

test("a WebSocket client that stops reading stops the upstream, and loses nothing", async () => {
  const frame = sse(chunk({ content: "x".repeat(1000) }));
  let [sent, finishing] = [0, false];
  const flood = async (response) => {
    for (; !finishing && sent < 100_000; sent++) {
      if (!response.write(frame)) await once(response, "drain");
    }
    response.end(sse(chunk({}, "stop")));
  };
  const { gateway } = await startWithModel([flood]);
  const socket = await connect(gateway);
  socket.ws.pause();
  socket.send({ store: false });
  for (let before = -1; sent === 0 || sent !== before; await sleep(500)) before = sent;
  expect(sent * frame.length).toBeLessThan(32 * 2 ** 20);
  finishing = true;
  socket.ws.resume();
  expect(answerOf(await socket.response())).toHaveLength(sent * 1000);
});
