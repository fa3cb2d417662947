import { once } from "node:events";
import { json } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { checkStream } from "../../src/testing/mod.ts";
import { latch } from "./loopback.ts";

/** An error with a status ends a response. One without a status precedes `response.failed`. */
export const isLast = ({ type, status }) =>
  type === "error" ? status !== undefined : /^response\.(completed|incomplete|failed)$/.test(type);

/** Opens a WebSocket to a gateway. A refusal is thrown with its `status` and `code`. */
export async function connect({ url }, options = {}) {
  const ws = new WebSocket(`${url.replace("http", "ws")}/v1/responses`, options);
  onTestFinished(() => ws.terminate());
  const frames = [];
  let changed = latch();
  const notify = () => {
    changed.open();
    changed = latch();
  };
  ws.on("message", (data) => notify(frames.push(JSON.parse(data)))).on("close", notify);
  const closed = new Promise((resolve) => ws.on("close", resolve));
  await new Promise((resolve, reject) => {
    ws.on("open", resolve).on("error", reject).on("unexpected-response", async (_, response) => {
      reject({ status: response.statusCode, ...(await json(response)).error });
    });
  });

  const send = (body = {}) =>
    ws.send(JSON.stringify({ type: "response.create", model: "m", input: "hi", ...body }));
  /** Takes a stream's frames up to one that ends a response, or all if the socket closes. */
  const take = async (streamId, until = isLast) => {
    const taken = [];
    for (;;) {
      for (let i = 0; i < frames.length; i++) {
        if (frames[i].stream_id !== streamId) continue;
        taken.push(...frames.splice(i--, 1));
        if (until(taken.at(-1))) return taken;
      }
      if (ws.readyState === WebSocket.CLOSED) return taken;
      await changed.opened;
    }
  };
  const response = async (streamId) => checkStream(await take(streamId));
  const refusal = async (streamId) => {
    const taken = await take(streamId);
    expect(taken).toMatchObject([{ type: "error", status: expect.any(Number) }]);
    const [{ status, error, headers }] = taken;
    return { status, headers, ...error };
  };
  return {
    ws,
    frames,
    closed,
    send,
    take,
    response,
    refusal,
    create: (body = {}) => (send(body), response(body.stream_id)),
    refused: (body = {}) => (send(body), refusal(body.stream_id)),
    /** Completes once the gateway has read all that was sent. */
    flushed: () => (ws.ping(), once(ws, "pong")),
  };
}
