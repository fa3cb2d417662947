// How a response reaches an HTTP client: statuses, keep-alives and SSE frames.
import { HttpApp } from "@effect/platform";
import { it } from "@effect/vitest";
import { Deferred, Effect, FastCheck as fc, Fiber, Layer, Logger, Stream, TestClock } from "effect";
import { expect, test } from "vitest";
import { makeEventEncoder, streamingResponse } from "../../src/http/apis/responses/delivery.ts";
import { router } from "../../src/http/mod.ts";
import { Gateway, Upstream, UpstreamError } from "../../src/mod.ts";
import { checkStream, ScriptedUpstream } from "../../src/testing/mod.ts";
import { answerOf, eventsOf, typesOf } from "../support/gateway.ts";

const UPSTREAM_ERROR = new UpstreamError({ status: 400, code: "late", message: "Too late" });

/** Posts to a gateway whose upstream waits for `delay` on the test clock, then answers or fails. */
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
    // Yield to the event loop between small steps, so that the body is read as it is written.
    for (let second = 0; second < 300 && !isOver; second += 5) {
      yield* Effect.promise(() => new Promise(setImmediate));
      yield* TestClock.adjust("5 seconds");
    }
    return yield* Effect.promise(() => finished);
  });

it.scoped("an upstream error within 2 s is an HTTP status", () =>
  Effect.map(post(true, "1900 millis", UPSTREAM_ERROR), ({ status }) => expect(status).toBe(400)));

it.scoped("an upstream error after 2 s comes inside the stream", () =>
  Effect.map(
    post(true, "2100 millis", UPSTREAM_ERROR),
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

it.scoped.each(["completed", "incomplete", "failed"])(
  "no keepalive follows response.%s, however long the response takes to clean up",
  (status) =>
    Effect.gen(function* () {
      const type = `response.${status}`;
      const { body } = yield* streamingResponse((send) =>
        Effect.zipRight(send([{ type }]), Effect.sleep("40 seconds"))
      );
      const reading = yield* Effect.fork(Stream.mkString(Stream.decodeText(body.stream)));
      yield* TestClock.adjust("40 seconds");
      expect(typesOf(eventsOf(yield* Fiber.join(reading)))).toEqual([type]);
    }),
);

it.scoped("a blocking request that fails within 240 s gets an HTTP status", () =>
  Effect.map(post(false, "239 seconds", UPSTREAM_ERROR), ({ status }) => expect(status).toBe(400)));

it.scoped.each([["completed", Effect.void], ["failed", UPSTREAM_ERROR]])(
  "a slower blocking request gets 200, a newline every 15 s, then the %s response",
  ([status, outcome]) =>
    Effect.map(post(false, "280 seconds", outcome), (http) => {
      expect([http.status, http.body.slice(0, 4)]).toEqual([200, "\n\n\n{"]);
      expect(JSON.parse(http.body).status).toBe(status);
    }),
);

const deltaFields = { item_id: fc.constantFrom("a", "b"), delta: fc.string({ unit: "binary" }) };
const deltaOfType = (type, fields = {}) =>
  fc.record({ type: fc.constant(`response.${type}`), ...deltaFields, ...fields });

const event = fc.oneof(
  deltaOfType("output_text.delta", {
    content_index: fc.nat(1),
    logprobs: fc.array(fc.nat(), { maxLength: 1 }),
  }),
  deltaOfType("refusal.delta", { content_index: fc.nat(1) }),
  deltaOfType("reasoning_summary_text.delta", { summary_index: fc.nat(1) }),
  deltaOfType("function_call_arguments.delta"),
);

test("encoded deltas parse back unchanged, whatever their order and text", () =>
  fc.assert(
    fc.property(fc.array(event, { size: "medium" }), (unnumbered) => {
      const events = unnumbered.map((one, sequence_number) => ({ ...one, sequence_number }));
      const encode = makeEventEncoder();
      const body = events.map((one) => encode([one])).join("");
      expect(eventsOf(`${body}data: [DONE]\n\n`)).toEqual(events);
    }),
    { seed: 3, numRuns: 100 },
  ));
