// What a client is sent while nothing happens. The clock is the test's.
import { HttpApp } from "@effect/platform";
import { expect, it } from "@effect/vitest";
import { Deferred, Effect, Layer, Logger, TestClock } from "effect";
import { router } from "../../src/http/mod.ts";
import { Gateway, Upstream, UpstreamError } from "../../src/mod.ts";
import { checkStream, ScriptedUpstream } from "../../src/testing/mod.ts";
import { answerOf, eventsOf, typesOf } from "../support/gateway.ts";

const REFUSAL = new UpstreamError({ status: 400, code: "late", message: "Too late" });

/** Posts to a gateway whose upstream keeps quiet for `delay`, and then answers or refuses. */
const post = (stream, delay, outcome = Effect.void) =>
  Effect.gen(function* () {
    const called = yield* Deferred.make();
    const slow = Layer.effect(
      Upstream,
      Effect.map(Upstream, (scripted) => ({
        ...scripted,
        call: (...args) =>
          Effect.all([Deferred.succeed(called, 1), Effect.sleep(delay), outcome]).pipe(
            Effect.zipRight(scripted.call(...args)),
          ),
      })),
    );
    const services = Layer.provide(slow, ScriptedUpstream.layer([{ text: "Hi" }]));
    const runtime = yield* Layer.toRuntime(
      Layer.merge(Gateway.layer({}, { services }), Logger.remove(Logger.defaultLogger)),
    );
    const body = JSON.stringify({ model: "m", input: "hi", stream });
    const pending = HttpApp.toWebHandlerRuntime(runtime)(router)(
      new Request("http://localhost/v1/responses", { method: "POST", body }),
    );
    let isOver = false;
    const finished = pending.then(async (http) => ({
      status: http.status,
      body: await http.text(),
    })).finally(() => isOver = true);

    yield* Deferred.await(called);
    // In small steps with a real turn between them, so that the body is read as it is written.
    for (let second = 0; second < 300 && !isOver; second += 5) {
      yield* Effect.promise(() => new Promise(setImmediate));
      yield* TestClock.adjust("5 seconds");
    }
    return yield* Effect.promise(() => finished);
  });

it.scoped("a refusal within 2 s is an HTTP status", () =>
  Effect.map(post(true, "1900 millis", REFUSAL), ({ status }) => expect(status).toBe(400)));

it.scoped("a later one comes inside the stream", () =>
  Effect.map(
    post(true, "2100 millis", REFUSAL),
    ({ status, body }) =>
      expect([status, checkStream(eventsOf(body)).error.code]).toEqual([200, "late"]),
  ));

it.scoped("a silent stream gets a keepalive event every 15 s, after response.created", () =>
  Effect.map(post(true, "40 seconds"), ({ body }) => {
    const events = eventsOf(body);
    expect(typesOf(events).slice(0, 5)).toEqual([
      "response.created",
      "response.in_progress",
      "keepalive",
      "keepalive",
      "response.output_item.added",
    ]);
    expect(events[2]).toEqual({ type: "keepalive" });
    expect(answerOf(checkStream(events))).toBe("Hi");
  }));

it.scoped("a blocking request keeps its status for 240 s", () =>
  Effect.map(post(false, "239 seconds", REFUSAL), ({ status }) => expect(status).toBe(400)));

it.scoped.each([["completed", Effect.void], ["failed", REFUSAL]])(
  "after that it gets 200 and a newline every 15 s, then the %s response",
  ([status, outcome]) =>
    Effect.map(post(false, "280 seconds", outcome), (http) => {
      expect([http.status, http.body.slice(0, 4)]).toEqual([200, "\n\n\n{"]);
      expect(JSON.parse(http.body).status).toBe(status);
    }),
);
