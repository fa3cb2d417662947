// Gateways among an application's own Layers and services.
import { HttpApp } from "@effect/platform";
import { describe, expect, it } from "@effect/vitest";
import { Context, Deferred, Effect, Layer, Option, Stream } from "effect";
import { router } from "../../src/http/mod.ts";
import { Gateway, McpClients, MediaSpool, Sealer, Store, Upstream } from "../../src/mod.ts";
import { memoryStoreLayer, ScriptedUpstream } from "../../src/testing/mod.ts";
import { answerOf } from "../support/gateway.ts";
import { startModel } from "../support/model.ts";
import { collect, testLayer } from "../support/stages.ts";

const HELLO = { model: "m", input: "Hello" };

/** Builds both in one Layer graph, and gives the services of each. */
const inOneGraph = (first, second) => {
  const [A, B] = ["A", "B"].map((name) => Context.GenericTag(name));
  const servicesOf = (tag, layer) => Layer.provide(Layer.effect(tag, Effect.context()), layer);
  return Effect.map(
    Layer.build(Layer.merge(servicesOf(A, first), servicesOf(B, second))),
    (both) => [Context.get(both, A), Context.get(both, B)],
  );
};

const storedIn = (id) =>
  Effect.flatMap(Store, (store) => store.forTenant("default").responses.get(id));

describe("two gateways in one Layer graph", () => {
  it.scopedLive("each answers from its own model, and keeps its own responses", () =>
    Effect.gen(function* () {
      const layers = yield* Effect.forEach(["A", "B"], (text) =>
        Effect.map(
          Effect.promise(() => startModel(() => ({ text }))),
          ({ url }) => Gateway.layer({ upstreams: { local: { url } } }),
        ));
      const [a, b] = yield* inOneGraph(...layers);
      const [fromA, fromB] = yield* Effect.forEach(
        [a, b],
        (services) => Effect.provide(Gateway.create(HELLO), services),
      );
      expect([answerOf(fromA), answerOf(fromB)]).toEqual(["A", "B"]);
      expect(yield* Effect.provide(storedIn(fromB.id), b)).toBeDefined();
      expect(yield* Effect.provide(storedIn(fromB.id), a)).toBeUndefined();
      for (const tag of [Upstream, McpClients, MediaSpool, Store, Sealer]) {
        expect(Context.get(a, tag), tag.key).not.toBe(Context.get(b, tag));
      }
    }));

  it.scoped("one that is built on top of the other has its own seals", () =>
    Effect.gen(function* () {
      const below = Gateway.layer();
      const [a, b] = yield* inOneGraph(below, Layer.provide(Gateway.layer(), below));
      const sealed = Context.get(a, Sealer).seal("default", { _tag: "Cut", images: 0 });
      expect(Option.isSome(Context.get(a, Sealer).open("default", sealed))).toBe(true);
      expect(Context.get(b, Sealer).open("default", sealed)).toEqual(Option.none());
    }));

  it.scoped("they share a Layer that the application gives to both", () =>
    Effect.gen(function* () {
      const services = memoryStoreLayer();
      const [a, b] = yield* inOneGraph(
        Gateway.layer({}, { services }),
        Gateway.layer({}, { services }),
      );
      expect(Context.get(a, Store)).toBe(Context.get(b, Store));
    }));

  it.scoped("one Layer that is used twice is one gateway", () =>
    Effect.gen(function* () {
      const layer = Gateway.layer();
      const [a, b] = yield* inOneGraph(layer, layer);
      expect(Context.get(a, Gateway)).toBe(Context.get(b, Gateway));
      expect(Context.get(a, Store)).toBe(Context.get(b, Store));
    }));
});

describe("with other services in the caller's context", () => {
  const layer = testLayer({ script: () => ({ text: "Hi" }) });

  it.scoped("a response is written to and read from the gateway's store", () =>
    Effect.gen(function* () {
      const other = yield* Layer.build(memoryStoreLayer());
      const create = (request) => Effect.provide(Gateway.create(request), other);
      const first = yield* create(HELLO);
      const second = yield* create({ ...HELLO, previous_response_id: first.id });

      expect((yield* (yield* ScriptedUpstream).requests)[1].messages).toHaveLength(3);
      expect(yield* storedIn(second.id)).toBeDefined();
      expect(yield* Effect.provide(storedIn(second.id), other)).toBeUndefined();
    }).pipe(Effect.provide(layer)));

  it.scoped("a request is routed by the gateway's upstreams", () =>
    Effect.gen(function* () {
      const other = Layer.succeed(Upstream, { route: () => Effect.die("It was asked.") });
      expect(answerOf(yield* Effect.provide(Gateway.create(HELLO), other))).toBe("Hi");
    }).pipe(Effect.provide(layer)));

  it.scopedLive("the routes read the store that the gateway writes", () =>
    Effect.gen(function* () {
      const runtime = yield* Effect.provide(
        Effect.runtime(),
        yield* Layer.build(memoryStoreLayer()),
      );
      const handle = HttpApp.toWebHandlerRuntime(runtime)(router);
      const send = (path, init) =>
        Effect.promise(async () =>
          (await handle(new Request(`http://localhost${path}`, init))).json()
        );
      const created = yield* send("/v1/responses", { method: "POST", body: JSON.stringify(HELLO) });
      expect(yield* send(`/v1/responses/${created.id}`)).toEqual(created);
    }).pipe(Effect.provide(layer)));
});

describe("afterExecute", () => {
  const User = Context.GenericTag("User");
  const LOOK = { ...HELLO, tools: [{ type: "mcp", server_label: "s", require_approval: "never" }] };

  /** A gateway whose stage runs `onResult` for each tool result. */
  const layerWith = (onResult) =>
    testLayer({
      script: ({ messages }) =>
        messages.at(-1).role === "tool" ? { text: "Done" } : { calls: [{ name: "s__look" }] },
      servers: { s: { look: { run: () => Effect.succeed("seen") } } },
      afterExecute: (events) =>
        Stream.tap(events, ({ _tag }) => _tag === "Returned" ? onResult : Effect.void),
    });

  const inBackground = Effect.gen(function* () {
    const { id } = yield* Gateway.create({ ...LOOK, background: true });
    yield* collect(yield* (yield* Gateway).resume(id, -1));
  });
  const WAYS = [
    ["create", Gateway.create(LOOK)],
    ["stream", collect(Gateway.stream(LOOK))],
    ["the background", inBackground],
  ];

  it.live.each(WAYS)(
    "sees a request's own service, or else the start-up one, in %s",
    ([, respond]) => {
      const users = [];
      const layer = layerWith(Effect.map(User, (user) => users.push(user)));
      return Effect.gen(function* () {
        yield* Effect.provideService(respond, User, "ann");
        yield* respond;
        yield* Effect.provideService(respond, User, "bob");
        expect(users).toEqual(["ann", "nobody", "bob"]);
      }).pipe(Effect.provide(Layer.provide(layer, Layer.succeed(User, "nobody"))));
    },
  );

  it.live("can hold a resource for each round, and frees it before the next", () => {
    const log = [];
    const note = (text) => Effect.sync(() => log.push(text));
    const resource = Effect.acquireRelease(note("open"), () => note("close"));
    const layer = testLayer({
      script: [{ calls: [{ name: "s__look" }] }, { text: "Done" }],
      servers: { s: { look: { run: () => Effect.succeed("seen") } } },
      afterExecute: (events) => Stream.unwrapScoped(Effect.as(resource, events)),
    });
    return Effect.map(
      Effect.provide(Gateway.create(LOOK), layer),
      () => expect(log).toEqual(["open", "close", "open", "close"]),
    );
  });

  it.scopedLive.each(WAYS)(
    "has its finalizers run when the response ends, in %s",
    ([, respond]) =>
      Effect.gen(function* () {
        const released = yield* Deferred.make();
        const layer = layerWith(Effect.addFinalizer(() => Deferred.succeed(released, "released")));
        // The gateway and the test's own scope are both still open.
        const outcome = Effect.zipRight(respond, Effect.timeout(released, "20 seconds"));
        expect(yield* Effect.provide(outcome, layer)).toBe("released");
      }),
  );
});

it.scoped("a Sealer that the application provides to the gateway's Layer is used", () =>
  Effect.gen(function* () {
    const sealer = { seal: () => "sealed", open: () => Option.none() };
    const layer = Layer.provide(Gateway.layer(), Layer.succeed(Sealer, sealer));
    expect(yield* Effect.provide(Sealer, layer)).toBe(sealer);
  }));
