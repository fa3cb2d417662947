// Responses that end because their reader leaves or the gateway shuts down.
import { expect, it } from "@effect/vitest";
import { Deferred, Effect, Fiber, Layer, Option, TestClock } from "effect";
import { Gateway, Store } from "../../src/mod.ts";
import { ScriptedUpstream } from "../../src/testing/mod.ts";
import { testLayer } from "../support/stages.ts";

const REQUEST = { model: "m", input: "hi" };

it.effect("a response whose reader leaves while it is first stored does not stay in progress", () =>
  Effect.gen(function* () {
    const stored = yield* Deferred.make();
    const left = yield* Deferred.make();
    const slowToBegin = (responses) => ({
      ...responses,
      begin: (record) =>
        responses.begin(record).pipe(
          Effect.zipLeft(Deferred.succeed(stored, record.response.id)),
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
      Effect.provide(Gateway.create(REQUEST), context),
    );
    const id = yield* stored;
    yield* Fiber.interruptFork(reader);
    yield* Deferred.succeed(left, undefined);
    yield* Fiber.await(reader);
    const store = yield* Effect.provide(Store, context);
    const { response } = yield* store.forTenant("default").responses.get(id);
    expect(response.status).toBe("cancelled");
  }).pipe(Effect.scoped));

it.effect("shutdown refuses new responses and gives open ones 2 s, even if it is interrupted", () =>
  Effect.gen(function* () {
    const gateway = yield* Gateway;
    yield* gateway.open(REQUEST);
    const stopping = yield* Effect.fork(Effect.uninterruptible(gateway.shutdown));
    yield* TestClock.adjust("1 second");
    expect((yield* Effect.flip(gateway.open(REQUEST))).code).toBe("shutting_down");

    yield* Fiber.interruptFork(stopping);
    yield* TestClock.adjust("900 millis");
    expect(Option.isNone(yield* Fiber.poll(stopping))).toBe(true);
    yield* TestClock.adjust("100 millis");
    yield* Fiber.await(stopping);
  }).pipe(Effect.scoped, Effect.provide(testLayer())));
