import { once } from "node:events";
import { createServer } from "node:http";
import { HttpRouter, HttpServer, HttpServerRequest } from "@effect/platform";
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer";
import { Effect, identity, Layer, Logger, ManagedRuntime, TestClock, TestContext } from "effect";
import { expect, onTestFinished, test } from "vitest";
import { router, toWebHandler } from "../../src/http/mod.ts";
import { serveHttp } from "../../src/http/server.ts";
import { Gateway } from "../../src/mod.ts";
import { InFlight } from "../../src/services/admission/in_flight.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { answerOf, startWithModel } from "../support/gateway.ts";
import { watchResources } from "../support/leaks.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { heldTurn, startModel } from "../support/model.ts";
import { connect } from "../support/socket.ts";

const isDelta = ({ type }) => type.endsWith(".delta");

const pausedReply = () => heldTurn("Half", " and half.").turn;

/** Runs `server` over a gateway whose clock moves only by `advance`. */
async function startOnTestClock(script, server = Layer.empty) {
  const model = await startModel(script);
  const config = {
    port: 0,
    upstreams: { m: { url: model.url } },
    limits: { upstreamSilence: "2h" },
  };
  const resources = watchResources();
  const runtime = ManagedRuntime.make(server.pipe(
    Layer.provideMerge(Gateway.layer(config)),
    Layer.provideMerge(Layer.merge(TestContext.TestContext, Logger.remove(Logger.defaultLogger))),
    Layer.provide(resources.layer),
  ));
  onTestFinished(() => runtime.dispose());
  return {
    model,
    fibers: resources.fibers,
    run: runtime.runPromise,
    advance: (span) => runtime.runPromise(TestClock.adjust(span)),
  };
}

async function serveOnTestClock(script) {
  let url;
  const gateway = await startOnTestClock(
    script,
    Layer.scopedDiscard(Effect.map(serveHttp, (bound) => url = bound)),
  );
  await gateway.run(Effect.void);
  return { ...gateway, url };
}

test.each(["close", "terminate"])("a client's %s stops its responses and tools", async (method) => {
  let cancelled = false;
  const hang = (_, { signal }) => once(signal, "abort").then(() => cancelled = true);
  const { gateway, model, mcp } = await startWithTools([calling("hang"), pausedReply()], { hang });
  const socket = await connect(gateway);
  socket.send();
  socket.send();
  await expect.poll(() => mcp.calls.length).toBe(1);
  socket.send({ stream_id: "b" });
  const [{ response: { id } }] = await socket.take("b", isDelta);
  socket.ws[method]();

  await expect.poll(() => [cancelled, model.calls[1].closed]).toEqual([true, true]);
  await expect.poll(async () => (await fetch(`${gateway.url}/v1/responses/${id}`)).json())
    .toMatchObject({ status: "cancelled" });
  await gateway.stop();
  expect(model.requests).toHaveLength(2);
});

test("a quiet response gets keepalives, and a peer that answers no ping is dropped", async () => {
  const gateway = await serveOnTestClock([pausedReply(), DONE]);
  const before = gateway.fibers();
  const socket = await connect(gateway, { autoPong: false });
  socket.send({ stream_id: "a" });
  await socket.take("a", isDelta);
  await socket.create({ store: false });
  await gateway.advance("110 seconds");
  await socket.take("a", ({ type }) => type === "keepalive");
  expect(gateway.model.calls[0].closed).toBe(false);
  await gateway.advance("10 seconds");
  await socket.closed;
  await expect.poll(() => gateway.model.calls[0].closed).toBe(true);
  await expect.poll(gateway.fibers).toEqual(before);
  expect((await gateway.run(InFlight)).used()).toBe(0);
});

test("after 60 minutes a socket finishes its responses, refuses new ones, and closes", async () => {
  const { turn, release } = heldTurn("Half", " and half.");
  const gateway = await serveOnTestClock([DONE, turn]);
  const socket = await connect(gateway);
  const advanceMinute = async () => {
    await Promise.all([once(socket.ws, "ping"), gateway.advance("1 minute")]);
    await socket.flushed();
  };
  for (let minute = 0; minute < 59; minute++) await advanceMinute();
  await socket.create();
  socket.send({ stream_id: "a", store: false });
  const firstEvents = await socket.take("a", isDelta);
  await advanceMinute();

  const LIMIT = { status: 400, code: "websocket_connection_limit_reached" };
  expect(await socket.refused()).toMatchObject(LIMIT);
  release();
  expect(answerOf(checkStream([...firstEvents, ...await socket.take("a")]))).toBe("Half and half.");
  expect(await socket.refusal()).toMatchObject(LIMIT);
  expect(await socket.closed).toBe(1001);
});

test("a drain lets a response finish, and refuses new ones", async () => {
  const { turn, release } = heldTurn("Half", " and half.");
  const gateway = await serveOnTestClock([turn]);
  const socket = await connect(gateway);
  socket.send({ stream_id: "a" });
  const firstEvents = await socket.take("a", isDelta);
  const drained = gateway.run(Effect.flatMap(Gateway, ({ drain }) => drain));

  const STOPPING = { status: 503, code: "shutting_down" };
  await expect(connect(gateway)).rejects.toMatchObject(STOPPING);
  expect(await socket.refused()).toMatchObject(STOPPING);
  release();
  expect(checkStream([...firstEvents, ...await socket.take("a")]).status).toBe("completed");
  expect(await socket.closed).toBe(1001);
  await drained;
});

test("a shutdown fails open responses and closes every socket, even an unresponsive one", async () => {
  const { gateway } = await startWithModel([pausedReply()]);
  const [busy, idle, unresponsive] = await Promise.all([1, 2, 3].map(() => connect(gateway)));
  unresponsive.ws.pause();
  busy.send();
  const firstEvents = await busy.take(undefined, isDelta);
  await gateway.stop();
  expect(checkStream([...firstEvents, ...await busy.take()]).error.code).toBe("shutting_down");
  expect([await busy.closed, await idle.closed]).toEqual([1001, 1001]);
});

/** Hides Node's request, so that the router must use the platform's generic socket. */
const withoutNodeRequest = Effect.updateService(
  HttpServerRequest.HttpServerRequest,
  (request) => {
    const disguise = (real) =>
      new Proxy(real, {
        get: (_, name) => {
          if (name === "modify") return (changes) => disguise(real.modify(changes));
          return name === "source" ? {} : real[name];
        },
      });
    return disguise(request);
  },
);

test.each([["Node's", identity], ["the platform's own", withoutNodeRequest]])(
  "the router works mounted in an app, on %s socket",
  async (_, adapt) => {
    const app = adapt(HttpRouter.mount(HttpRouter.empty, "/ai", router));
    const { run, model } = await startOnTestClock(
      [DONE, pausedReply()],
      Layer.provideMerge(
        HttpServer.serve(app),
        NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 }),
      ),
    );
    const url = await run(HttpServer.addressFormattedWith(Effect.succeed));
    const socket = await connect({ url: `${url}/ai` });
    const { id } = await socket.create({ store: false });
    socket.send({ previous_response_id: id });
    await socket.take(undefined, isDelta);
    socket.ws.close();
    await expect.poll(() => model.calls[1].closed).toBe(true);
  },
);

test("toWebHandler answers 426, on which a client falls back to HTTP", async () => {
  const { handler, dispose } = toWebHandler();
  onTestFinished(dispose);
  const headers = { upgrade: "websocket" };
  expect((await handler(new Request("http://localhost/v1/responses", { headers }))).status).toBe(
    426,
  );
});
