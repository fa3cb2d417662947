import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { answerOf, startGateway, startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { DONE } from "../support/mcp.ts";
import { chunk, sse } from "../support/model.ts";

/** For the headers that `fetch` will not send. */
async function send(url, headers, body) {
  const [response] = await once(
    request(url, { method: body ? "POST" : "GET", headers }).end(body),
    "response",
  );
  return { status: response.statusCode, body: await json(response) };
}

const BODY = '{"model":"m","input":"hi"}';

test("with apiKeys, every route but /healthz needs one", async () => {
  const { gateway } = await startWithModel([DONE], { apiKeys: { ann: "key-of-ann" } });
  for (const authorization of ["", "Bearer key-of-an", "Bearer key-of-anne", "key-of-ann"]) {
    const error = await gateway.refused({}, { authorization });
    expect(error).toMatchObject({
      status: 401,
      code: "invalid_api_key",
      message: expect.not.stringContaining("key-of"),
    });
  }
  const statuses = ["/v1/models", "/v1/models/m", "/v1/media/x", "/healthz"].map(async (path) =>
    (await fetch(gateway.url + path)).status
  );
  expect(await Promise.all(statuses)).toEqual([401, 401, 401, 200]);
  expect(
    answerOf(
      await gateway.create({}, {
        authorization: "bearer key-of-ann",
        origin: "https://app.example",
      }),
    ),
  ).toBe("Done.");
});

test("without keys, another site's Origin or Host is refused", async () => {
  const { gateway } = await startWithModel(() => DONE, { publicUrl: "https://sluice.example" });
  const outcome = async (headers) =>
    (await send(`${gateway.url}/v1/responses`, headers, BODY)).body.error?.code;
  expect(await outcome({ origin: "https://site.example" })).toBe("origin_not_allowed");
  expect(await outcome({ origin: "null" })).toBe("origin_not_allowed");
  expect(await outcome({ host: "site.example", origin: "http://site.example" })).toBe(
    "host_not_allowed",
  );
  for (
    const headers of [{ origin: gateway.url }, { host: "localhost:1" }, { host: "sluice.example" }]
  ) {
    expect(await outcome(headers)).toBeUndefined();
  }
});

test("an incomplete WebSocket handshake gets 400, and an offer of HTTP/2 is ignored", async () => {
  const { gateway } = await startWithModel([DONE]);
  const url = `${gateway.url}/v1/responses`;
  expect(await send(url, { connection: "Upgrade", upgrade: "websocket" })).toMatchObject({
    status: 400,
    body: { error: { message: expect.stringContaining("Sec-WebSocket-Key") } },
  });
  expect((await send(url, { connection: "Upgrade", upgrade: "h2c" })).status).toBe(405);
  expect(answerOf((await send(url, { connection: "Upgrade", upgrade: "h2c" }, BODY)).body)).toBe(
    "Done.",
  );
});

test("an unknown route gets an error in OpenAI's shape", async () => {
  const gateway = await startGateway({});
  expect(await send(`${gateway.url}/v1/completions?key=secret`, {}, BODY)).toMatchObject({
    status: 404,
    body: { error: { message: expect.stringContaining("POST '/v1/completions'") } },
  });
});

test("past the limit on open responses, a request gets 503 until one ends", async () => {
  const finish = latch();
  const slow = (response) =>
    finish.opened.then(() => response.end(sse(chunk({ content: "a" }, "stop"))));
  const { gateway, model } = await startWithModel([slow, DONE], { limits: { openResponses: 1 } });
  const first = gateway.create();
  await expect.poll(() => model.requests.length).toBe(1);
  const error = await gateway.refused();
  expect([error.status, error.headers.get("retry-after")]).toEqual([503, "1"]);
  expect(error.message).toContain("limits.openResponses");
  finish.open();
  await first;
  await expect.poll(async () => (await gateway.post({})).status).toBe(200);
});
