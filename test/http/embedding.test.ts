// Sluice inside an application's own server, as a web handler or as a router.
import { HttpServerRequest } from "@effect/platform";
import { NodeHttpServer } from "@effect/platform-node";
import { it } from "@effect/vitest";
import { Effect } from "effect";
import { expect, onTestFinished, test, vi } from "vitest";
import { router, toWebHandler } from "../../src/http/mod.ts";
import { listen } from "../../src/http/server.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { clientOf, eventsOf } from "../support/gateway.ts";
import { chunk, sse, startModel } from "../support/model.ts";
import { testLayer } from "../support/stages.ts";

async function startStream() {
  const model = await startModel([(response) => response.write(sse(chunk({ content: "Half" })))]);
  const { handler, dispose } = toWebHandler({ upstreams: { local: { url: model.url } } });
  onTestFinished(dispose);
  const abort = new AbortController();
  const body = JSON.stringify({ model: "m", input: "hi", stream: true });
  const request = new Request("https://app.example/v1/responses", {
    method: "POST",
    body,
    signal: abort.signal,
  });
  return { model, dispose, abort, request, response: await handler(request) };
}

test.each([
  ["aborting the request", ({ abort }) => abort.abort()],
  ["cancelling the body", ({ response }) => response.body.cancel()],
])("%s mid-stream aborts the upstream", async (_, stop) => {
  const started = await startStream();
  await stop(started);
  await expect.poll(() => started.model.calls[0].closed).toBe(true);
});

test("dispose ends an open stream with shutting_down", async () => {
  const { response, dispose } = await startStream();
  const [body] = await Promise.all([response.text(), dispose()]);
  expect(checkStream(eventsOf(body)).error.code).toBe("shutting_down");
});

test("a wrong configuration is reported by its key", async () => {
  const { handler } = toWebHandler({ upstream: {} });
  await expect(handler(new Request("http://localhost/healthz"))).rejects.toThrow(
    /upstream is not a known key/,
  );
});

test("a HEAD request for a stream ends, though its body is never read", async () => {
  const log = vi.spyOn(console, "log").mockReturnValue();
  const model = await startModel([{ text: "Hi" }]);
  const { handler, dispose } = toWebHandler({
    upstreams: { local: { url: model.url } },
    logLevel: "info",
  });
  onTestFinished(dispose);
  const url = "https://app.example/v1/responses";
  const body = JSON.stringify({ model: "m", input: "hi", background: true });
  const { id } = await (await handler(new Request(url, { method: "POST", body }))).json();

  const { status, headers } = await handler(
    new Request(`${url}/${id}?stream=true`, { method: "HEAD" }),
  );
  expect([status, headers.get("content-type")]).toEqual([200, "text/event-stream; charset=utf-8"]);
  // A request is logged when its scope closes.
  await expect.poll(() => log.mock.calls.join()).toContain("HEAD /v1/responses/");
});

test("limits.requestSize applies whatever length a body declares", async () => {
  const { handler, dispose } = toWebHandler({ limits: { requestSize: 1000 } });
  onTestFinished(dispose);
  const response = await handler(
    new Request("https://app.example/v1/responses", {
      method: "POST",
      headers: { "content-length": "10" },
      body: JSON.stringify({ model: "m", input: "word ".repeat(1000) }),
    }),
  );
  expect([response.status, (await response.json()).error.code]).toEqual([413, "request_too_large"]);
});

it.scopedLive("a body that the application has already read is refused, not waited for", () =>
  Effect.gen(function* () {
    const readFirst = Effect.flatMap(HttpServerRequest.HttpServerRequest, ({ text }) => text);
    const handler = yield* NodeHttpServer.makeHandler(Effect.zipRight(readFirst, router));
    const client = clientOf(yield* listen(handler, "127.0.0.1", 0));
    expect(yield* Effect.promise(() => client.refused()))
      .toMatchObject({ status: 400, code: "invalid_json" });
  }).pipe(Effect.provide(testLayer())));
