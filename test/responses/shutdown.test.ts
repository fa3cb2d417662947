import { expect, it } from "@effect/vitest";
import { Effect, Fiber, Option, TestClock } from "effect";
import { Gateway } from "../../src/mod.ts";
import { testLayer } from "../support/stages.ts";

const REQUEST = { model: "m", input: "hi" };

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
