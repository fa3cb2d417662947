import { Effect, Fiber, Layer, TestClock, TestContext } from "effect";
import { expect, test } from "vitest";
import { Gateway, Upstream } from "../../src/mod.ts";
import { prose } from "../context/strict_model.ts";
import { answerOf, scrape, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, startMcp } from "../support/mcp.ts";
import { chunk, raw, refusal, resultsIn, sse, startModel } from "../support/model.ts";
import { cutAfter, deadUrl, fleetOf, ROLE, startFleet, startReplicas, upTo } from "./support.ts";

let asked = 0;
const turn = (fields) => ({ prompt_cache_key: "one", input: `Question ${asked++}`, ...fields });

/** A fleet of two, with the replica of the conversation that `turn` continues. */
async function startPair(options) {
  const { gateway, replicas } = await startFleet(2, options);
  const n = Number(answerOf(await gateway.create(turn())));
  for (const { requests } of replicas) requests.length = 0;
  return { gateway, home: replicas[n], other: replicas[1 - n], otherSays: `${1 - n}` };
}

const setAside = ({ logs }) => logs.filter((line) => line.includes("is set aside"));

const ENGINE_DEAD = "EngineCore encountered an issue. See stack trace (above) for the root cause.";

test.each([
  ["a connection that is cut", (response) => response.destroy()],
  ["a cut after the headers", cutAfter()],
  ["a cut after the role", cutAfter(ROLE)],
  [
    "a cut inside the first output",
    (response) =>
      response.writeHead(200).write(
        'data: {"choices":[{"delta":{"content":"x',
        () => response.destroy(),
      ),
  ],
  ["a stream with nothing in it", raw()],
  ["a 500", refusal(500, ENGINE_DEAD)],
  ["an error in the stream", raw(ROLE, { error: { message: ENGINE_DEAD, code: 500 } })],
  ["a proxy's 502", { status: 502, body: "<html>Bad Gateway</html>" }],
  ["a 503", refusal(503, "Loading model")],
  ["a refused key", refusal(401, "Invalid API Key")],
])("after %s, another replica answers and the first is set aside", async (_, fault) => {
  const { gateway, home, other, otherSays } = await startPair();
  home.fault = fault;
  expect(answerOf((await gateway.stream(turn())).response)).toBe(otherSays);
  expect([home.requests.length, other.requests.length]).toEqual([1, 1]);
  expect(other.requests).toEqual(home.requests);
  expect(setAside(gateway)).toEqual([expect.stringContaining(`(127.0.0.1:${home.port})`)]);
});

test.each([
  ["sends nothing", () => undefined],
  ["sends only keepalives", (response) => {
    const timer = setInterval(() => response.write(":\n\n"), 20);
    response.writeHead(200).on("close", () => clearInterval(timer));
  }],
])("a replica that %s is given up on", async (_, fault) => {
  const { gateway, home, otherSays } = await startPair({ limits: { upstreamSilence: "1s" } });
  home.fault = fault;
  expect(answerOf(await gateway.create(turn()))).toBe(otherSays);
  await expect.poll(() => home.calls.at(-1).closed).toBe(true);
});

test("a Responses server that dies after response.created is replaced", async () => {
  const { gateway, home, otherSays } = await startPair({ upstream: { api: "responses" } });
  home.fault = cutAfter({ type: "response.created", response: { output: [] } });
  expect(answerOf((await gateway.stream(turn())).response)).toBe(otherSays);
});

test.each([
  ["is busy", refusal(429, "Too many requests.")],
  ["lacks the model", refusal(404, "The model `m` does not exist.")],
])("a replica that %s is passed over, and not set aside", async (_, fault) => {
  const { gateway, home, otherSays } = await startPair();
  home.fault = fault;
  for (const body of [turn(), turn()]) expect(answerOf(await gateway.create(body))).toBe(otherSays);
  expect([home.requests.length, setAside(gateway)]).toEqual([2, []]);
});

test("once output has begun, no other replica is asked", async () => {
  const { gateway, home, other } = await startPair();
  home.fault = cutAfter(chunk({ content: "Half of" }));
  const { response } = await gateway.stream(turn());
  expect([response.status, answerOf(response), other.requests]).toEqual(["failed", "Half of", []]);
});

test("a response survives its replica's death after a tool has run, and the tool runs once", async () => {
  const mcp = await startMcp({ pay: async () => await home.stop() ?? "paid" });
  const { gateway, home, other } = await startPair({
    script: (body) => body.messages.at(-1).content === "Pay." ? calling("pay") : undefined,
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  expect((await gateway.stream(turn({ input: "Pay." }))).response.status).toBe("completed");
  expect([mcp.calls.length, other.requests.map(resultsIn)]).toEqual([1, [["paid"]]]);
});

test("a refused request goes to no other replica", async () => {
  const { gateway, home, other } = await startPair();
  home.fault = refusal(400, "temperature must be at most 2");
  expect(await gateway.refused(turn())).toMatchObject({ status: 400 });
  expect([other.requests, setAside(gateway)]).toEqual([[], []]);
});

test("a 500 that a request provokes sets no replica aside, and is adapted to on one", async () => {
  const { gateway, home, other } = await startPair({
    script: (body) => body.reasoning_effort ? refusal(500, "Jinja Exception: no.") : undefined,
  });
  await gateway.create(turn({ reasoning: { effort: "high" } }));
  expect(home.requests.at(-1)).not.toHaveProperty("reasoning_effort");
  expect([other.requests.length, setAside(gateway)]).toEqual([1, []]);
});

test("when no replica answers, the client gets the error that says the most", async () => {
  const busy = await startModel(() => ({
    ...refusal(429, "Wait."),
    headers: { "retry-after": "7" },
  }));
  const gateway = await startGateway({
    upstreams: { fleet: { url: [await deadUrl(), busy.url] } },
  });
  for (const n of upTo(6)) {
    const { status, headers } = await gateway.refused({ input: `Question ${n}` });
    expect([status, headers.get("retry-after")]).toEqual([429, "7"]);
  }
});

test("a request that is too slow for every replica sets none aside", async () => {
  const { gateway, home, other } = await startPair();
  home.fault = other.fault = { status: 504, body: "Gateway Time-out" };
  expect(await gateway.refused(turn())).toMatchObject({ status: 504 });
  expect(setAside(gateway)).toEqual([]);
});

test.each([401, 404])("one replica's %d does not hide that the other is down", async (status) => {
  const { gateway, home, other } = await startPair();
  home.fault = refusal(status, "Not here.");
  other.fault = refusal(503, "Loading model");
  for (const body of [turn(), turn()]) {
    expect(await gateway.refused(body)).toMatchObject({ status: 503 });
  }
});

test.each([[true, true], [false, false]])(
  "a silent replica is asked for its models. If that hangs too (%s), it is set aside (%s)",
  async (hangs, isSetAside) => {
    const seen = { POST: 0, GET: 0 };
    const silent = await serveOnLoopback(({ method }, response) => {
      seen[method]++;
      if (method === "GET" && !hangs) response.end('{"data":[]}');
    });
    const [hosted] = await startReplicas(1);
    const upstreams = {
      own: { url: silent.url, contextWindow: 8192, fallback: { upstream: "hosted" } },
      hosted: { url: hosted.url, contextWindow: 8192 },
    };
    const eventually = (check, value) => Effect.promise(() => expect.poll(check).toEqual(value));
    await Effect.gen(function* () {
      const abandoned = yield* Effect.fork(Gateway.create({ model: "m", input: "hi" }));
      yield* eventually(() => seen, { POST: 1, GET: 0 });
      yield* Fiber.interrupt(abandoned);
      yield* TestClock.adjust("2 seconds");
      yield* eventually(() => seen, { POST: 1, GET: 1 });
      if (hangs) yield* TestClock.adjust("5 seconds");
      else yield* TestClock.adjust("1 second");
      const { upstream } = yield* (yield* Upstream).route("m");
      expect(upstream).toBe(isSetAside ? "hosted" : "own");
    }).pipe(
      Effect.provide(Layer.provideMerge(Gateway.layer({ upstreams }), TestContext.TestContext)),
      Effect.runPromise,
    );
  },
);

test("when all replicas are set aside, they are still tried", async () => {
  const { gateway, home, other, otherSays } = await startPair();
  home.fault = other.fault = refusal(503, "Loading model");
  expect(await gateway.refused(turn())).toMatchObject({ status: 503 });
  other.fault = undefined;
  expect(answerOf(await gateway.create(turn()))).toBe(otherSays);
});

test("a failing replica gets no calls until it answers a probe, and waits longer each time", async () => {
  const state = { listsModels: true, answers: true, calls: 0, probes: 0 };
  const flaky = await serveOnLoopback((request, response) => {
    const isProbe = request.method === "GET";
    state[isProbe ? "probes" : "calls"]++;
    if (!(isProbe ? state.listsModels : state.answers)) return response.writeHead(503).end();
    response.end(isProbe ? '{"data":[]}' : sse(chunk({ content: "flaky" }, "stop"), "[DONE]"));
  });
  const [steady] = await startReplicas(1);
  const upstreams = fleetOf([flaky, steady], { contextWindow: 8192 });
  const askMany = Effect.forEach(
    upTo(24),
    (n) => Effect.map(Gateway.create({ model: "m", input: `Question ${n}, ${asked++}` }), answerOf),
  );
  const eventually = (check, value) => Effect.promise(() => expect.poll(check).toBe(value));

  await Effect.gen(function* () {
    const { survey } = yield* Upstream;
    const isSetAside = async () => (await Effect.runPromise(survey))[0].replicas[0].isSetAside;
    Object.assign(state, { answers: false, listsModels: false });
    expect(yield* askMany).not.toContain("flaky");
    expect(state.calls).toBe(1);

    const before = state.probes;
    yield* TestClock.adjust("2 seconds");
    yield* eventually(() => state.probes > before, true);
    yield* askMany;
    expect(state.calls).toBe(1);

    state.listsModels = true;
    yield* TestClock.adjust("2 seconds");
    yield* eventually(isSetAside, false);
    yield* askMany;
    expect(state.calls).toBe(2);

    state.answers = true;
    yield* TestClock.adjust("3 seconds");
    expect(yield* askMany).not.toContain("flaky");
    yield* TestClock.adjust("1 second");
    yield* eventually(isSetAside, false);
    expect(yield* askMany).toContain("flaky");
  }).pipe(
    Effect.provide(Layer.provideMerge(Gateway.layer({ upstreams }), TestContext.TestContext)),
    Effect.runPromise,
  );
});

test("models, windows and embeddings come from whichever replicas answer", async () => {
  const withWindow = async (max_model_len) =>
    (await startReplicas(1, (body) => body.messages ? undefined : VECTORS, {
      models: [{ id: "m", max_model_len }],
    }))[0];
  const VECTORS = { status: 200, body: '{"data":[{"embedding":[1]}]}' };
  const replicas = [{ url: await deadUrl() }, await withWindow(65_536), await withWindow(4096)];
  const gateway = await startGateway({ upstreams: fleetOf(replicas) });
  const models = await (await fetch(`${gateway.url}/v1/models`)).json();
  expect(models.data).toMatchObject([{ id: "m" }]);
  const error = await gateway.refused({ input: prose(9000) });
  expect([error.code, error.message]).toEqual([
    "context_length_exceeded",
    expect.stringMatching(/4,?096/),
  ]);
  for (const n of upTo(8)) {
    const body = JSON.stringify({ model: "m", input: `Text ${n}` });
    expect((await fetch(`${gateway.url}/v1/embeddings`, { method: "POST", body })).status).toBe(
      200,
    );
  }
});

test("the metrics count a failure by the replica's place in the list", async () => {
  const [steady, broken] = await startReplicas(2);
  broken.fault = refusal(503, "Loading model");
  const gateway = await startGateway({ upstreams: { counted: { url: [steady.url, broken.url] } } });
  while (broken.requests.length === 0) await gateway.create({ input: `Question ${asked++}` });
  const series = Object.entries(await scrape(gateway))
    .filter(([name]) => /^sluice_replica_failures_total.*counted/.test(name));
  expect(series).toEqual([['sluice_replica_failures_total{replica="1",upstream="counted"}', 1]]);
});

test("no replica's secret reaches a client or the log", async () => {
  const replicas = await startReplicas(2, () => refusal(503, "No: secret-0 and secret-1."));
  const url = replicas.map(({ url }, n) => `${url}?key=secret-${n}`);
  const gateway = await startGateway({ upstreams: { fleet: { url } } });
  const { message } = await gateway.refused();
  expect(setAside(gateway)).toHaveLength(2);
  expect([message, ...gateway.logs].join()).not.toContain("secret-");
});
