// An embedder who stops reading.
import { expect, it } from "@effect/vitest";
import { Deferred, Effect, Fiber, Layer } from "effect";
import { Gateway, Store } from "../../src/mod.ts";
import { ScriptedUpstream } from "../../src/testing/mod.ts";
import { testLayer } from "../support/stages.ts";

it.effect("a response that is left while it is first stored does not stay in progress", () =>
  Effect.gen(function* () {
    const begun = yield* Deferred.make();
    const left = yield* Deferred.make();
    const slowToBegin = (responses) => ({
      ...responses,
      begin: (record) =>
        responses.begin(record).pipe(
          Effect.zipLeft(Deferred.succeed(begun, record.response.id)),
          Effect.zipLeft(left),
        ),
    });
    const slowStore = Layer.effect(
      Store,
      Effect.map(Store, (store) => ({
        ...store,
        forTenant: (tenant) => {
          const own = store.forTenant(tenant);
          return { ...own, responses: slowToBegin(own.responses) };
        },
      })),
    );
    const services = Layer.merge(slowStore, ScriptedUpstream.layer([{ text: "Hi" }]));
    const context = yield* Layer.build(testLayer({ services }));

    const reader = yield* Effect.fork(
      Effect.provide(Gateway.create({ model: "m", input: "hi" }), context),
    );
    const id = yield* begun;
    yield* Fiber.interruptFork(reader);
    yield* Deferred.succeed(left, undefined);
    yield* Fiber.await(reader);
    const store = yield* Effect.provide(Store, context);
    const { response } = yield* store.forTenant("default").responses.get(id);
    expect(response.status).toBe("cancelled");
  }).pipe(Effect.scoped));
