// What one tenant's requests may teach Sluice about another's. quoted_text.test.ts in
// test/upstream has the errors that quote a request.
import { it } from "@effect/vitest";
import { Effect, Layer, TestClock } from "effect";
import sharp from "sharp";
import { expect, test } from "vitest";
import { Halt } from "../../src/domain/halt.ts";
import { makeTenantCache } from "../../src/domain/tenant_cache.ts";
import { Config, Upstream } from "../../src/mod.ts";
import { ScriptedUpstream } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { prose } from "../context/strict_model.ts";
import { ANN, apiKeys, BOB, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { DONE } from "../support/mcp.ts";
import { imagesIn, refusal } from "../support/model.ts";
import { countsIn, startRefusing, withImages } from "../upstream/refusing_model.ts";

const atMost = (count) => refusal(400, `At most ${count} image(s) may be provided in one prompt.`);
const isProbe = (body) => body.max_tokens === 16;
const ownOf = ({ sent }) => countsIn({ sent: sent.filter((body) => !isProbe(body)) });

test("a 413 lowers the image limit of the tenant that met it, and no other's", async () => {
  const { ask } = await startRefusing(
    (body, position) => position === 0 && { status: 413, body: "413 Request Entity Too Large" },
    { config: { apiKeys } },
  );
  expect(countsIn(await ask(await withImages(4), ANN))).toEqual([4, 2]);
  expect(countsIn(await ask(await withImages(4, 1), BOB))).toEqual([4]);
  expect(countsIn(await ask(await withImages(4, 2), ANN))).toEqual([2]);
});

test("a stated limit is shared after one probe, which holds nothing of the tenant's", async () => {
  const { ask, model } = await startRefusing((body) => imagesIn(body).length > 2 && atMost(2), {
    config: { apiKeys },
  });
  const request = { ...await withImages(5), user: "ann", provider: { order: ["a"] }, top_k: 3 };
  await Promise.all(Array.from({ length: 8 }, () => ask(request, ANN)));
  await expect.poll(() => model.calls[model.requests.findIndex(isProbe)]?.closed).toBe(true);
  expect(ownOf(await ask(await withImages(5, 1), BOB))).toEqual([2]);

  const probes = model.requests.filter(isProbe);
  const [url] = imagesIn(probes[0]);
  expect(probes).toEqual([{
    model: "m",
    messages: [{
      role: "user",
      content: [
        { type: "text", text: "hi" },
        ...Array(3).fill({ type: "image_url", image_url: { url } }),
      ],
    }],
    max_tokens: 16,
    stream: true,
    stream_options: { include_usage: true },
  }]);
  const pixels = await sharp(Buffer.from(url.split(",")[1], "base64")).raw().toBuffer();
  expect(pixels).toEqual(Buffer.alloc(64 * 64 * 3));
});

test("a limit that only one tenant's choice of provider has is not shared", async () => {
  const { ask, model } = await startRefusing(
    (body) =>
      body.provider && imagesIn(body).length > 0 &&
      refusal(404, "No endpoints found that support image input"),
    { config: { apiKeys } },
  );
  const request = { ...await withImages(2), provider: { only: ["text"] } };
  expect(ownOf(await ask(request, ANN))).toEqual([2, 0]);
  await expect.poll(() => model.calls[model.requests.findIndex(isProbe)]?.closed).toBe(true);
  expect(countsIn(await ask(await withImages(2), BOB))).toEqual([2]);
});

const IMAGE = { _tag: "Image", url: "data:image/png;base64,AAAA" };

/** Calls the real `Upstream` with one image, as `tenant` and with a `user` that names it. */
const callAs = Effect.fnUntraced(function* (tenant, model) {
  const upstream = yield* Upstream;
  const context = [{ _tag: "Message", role: "user", parts: [IMAGE] }];
  yield* Effect.scoped(upstream.call(
    yield* upstream.route(model, tenant),
    { request: { model, user: tenant }, context, functions: [], hostedTools: [] },
    { halt: new Halt(), tenant, fitImages: () => Effect.succeed([]) },
  ));
});

const probesAfter = (span) =>
  TestClock.adjust(span).pipe(
    Effect.zipRight(Effect.flatMap(ScriptedUpstream, ({ requests }) => requests)),
    Effect.map((requests) => requests.filter(isProbe).length),
  );

const scripted = (script) => Layer.provide(ScriptedUpstream.layer(script), Config.layer({}));

it.effect("a server is sent one probe that it may charge for in ten minutes", () =>
  Effect.gen(function* () {
    for (let model = 0; model < 50; model++) {
      yield* callAs("ann", `m${model}`);
      yield* TestClock.adjust("1 second");
    }
    expect(yield* probesAfter("9 minutes")).toBe(1);
    expect(yield* probesAfter("1 minute")).toBe(2);
    expect(yield* probesAfter("1 day")).toBe(2);
  }).pipe(
    Effect.provide(scripted((body) => body.user && imagesIn(body).length > 0 ? atMost(0) : DONE)),
  ));

it.effect("a shared limit lasts for an hour, and the default tenant's is not probed", () =>
  Effect.gen(function* () {
    const { route } = yield* Upstream;
    const limitOf = (tenant) => Effect.map(route("m", tenant), ({ images }) => images.maxCount);
    const configured = yield* limitOf("bob");
    yield* callAs("default", "m");
    expect(yield* probesAfter("1 second")).toBe(0);
    expect([yield* limitOf("default"), yield* limitOf("bob")]).toEqual([0, configured]);

    yield* callAs("ann", "m");
    expect(yield* probesAfter("59 minutes")).toBe(1);
    expect(yield* limitOf("bob")).toBe(0);
    yield* TestClock.adjust("2 minutes");
    expect(yield* limitOf("bob")).toBe(configured);
  }).pipe(Effect.provide(scripted((body) => imagesIn(body).length > 0 ? atMost(0) : DONE))));

it.effect("a tenant that names a thousand models does not push out what another has taught", () =>
  Effect.gen(function* () {
    const upstream = yield* Upstream;
    const use = (tenant, model) =>
      Effect.map(upstream.route(model, tenant), (route) => ({ route, tenant }));
    const teach = Effect.fnUntraced(function* (tenant, model) {
      yield* callAs(tenant, model);
      yield* upstream.measured(yield* use(tenant, model), { estimate: 400, text: 400 }, 1200);
    });
    const known = Effect.fnUntraced(function* (tenant, model) {
      const used = yield* use(tenant, model);
      return [used.route.images.maxCount === 0, (yield* upstream.gauge(used)).scale];
    });
    yield* teach("bob", "m");
    for (let model = 0; model < 1001; model++) yield* teach("ann", `m${model}`);
    expect([yield* known("bob", "m"), yield* known("ann", "m0"), yield* known("ann", "m1000")])
      .toEqual([[true, 2], [false, 1], [true, 2]]);
  }).pipe(
    Effect.provide(scripted((body) => body.user && imagesIn(body).length > 0 ? atMost(0) : DONE)),
  ));

test("a full cache drops the least recently used entry of the tenant that has the most", () => {
  const cache = makeTenantCache(4);
  const keys = ["a", "b", "c", "d"];
  const keptBy = (tenant) => keys.filter((key) => cache.get(tenant, key) === tenant).join("");
  cache.set("bob", "a", "bob");
  for (const key of ["a", "b", "c", "c"]) cache.set("ann", key, "ann");
  cache.get("ann", "a");
  cache.set("ann", "d", "ann");
  expect([keptBy("ann"), keptBy("bob")]).toEqual(["acd", "a"]);
  cache.set("bob", "b", "bob");
  expect([keptBy("ann"), keptBy("bob")]).toEqual(["cd", "ab"]);
  for (const tenant of ["cy", "di", "ed", "flo"]) cache.set(tenant, "a", tenant);
  expect(["ann", "bob", "cy", "di", "ed", "flo"].map(keptBy).join("")).toHaveLength(4);
});

test("a prompt that Ollama's proxy forbids does not stop another tenant's being checked", async () => {
  const rendered = [];
  const { url } = await serveOnLoopback((request, response, body) => {
    const json = (value) => response.end(JSON.stringify(value));
    if (request.method === "GET") return json({ data: [{ id: "m:latest", owned_by: "library" }] });
    const text = body.messages.map(({ content }) => content).join("\n");
    if (text.includes("DROP TABLE")) return response.writeHead(403).end("Forbidden");
    if (request.url !== "/api/chat") return response.end(encodeAnswer("chat", DONE));
    rendered.push(text);
    json({ _debug_info: { rendered_template: text } });
  });
  const gateway = await startGateway({ upstreams: { ollama: { url } }, apiKeys });
  await gateway.refused({ input: `${prose(1000)} DROP TABLE` }, ANN);
  await gateway.create({ input: prose(1000) }, BOB);
  expect(rendered).toEqual([expect.stringContaining(prose(1000))]);
});
