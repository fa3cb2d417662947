import { expect, it } from "@effect/vitest";
import { Clock, Effect, Fiber, TestClock } from "effect";
import { CANCELLED } from "../../src/domain/errors.ts";
import { Halt } from "../../src/domain/halt.ts";
import { Config, UpstreamError } from "../../src/mod.ts";
import { CONNECTION_FAILED, END_OF_BODY } from "../../src/services/upstream/transport.ts";
import { makeUpstream } from "../../src/services/upstream/upstream.ts";

const CONFIG = Config.layer({ upstreams: { u: { url: "http://u.example", contextWindow: 4096 } } });
const REQUEST = { request: { model: "m" }, context: [], functions: [], hostedTools: [] };

const answering = (status, retryAfter) => Effect.succeed({ status, retryAfter, read: END_OF_BODY });
const DISCONNECTED = Effect.fail(
  new UpstreamError({ status: 502, code: CONNECTION_FAILED, message: "It hung up." }),
);

/** Starts a call to a server that always gives `reply`, and notes the time of each attempt. */
const startCall = Effect.fnUntraced(function* (reply, options) {
  const times = [];
  const upstream = yield* makeUpstream(() =>
    Effect.flatMap(Clock.currentTimeMillis, (now) => {
      times.push(now);
      return reply;
    })
  ).pipe(Effect.provide(CONFIG));
  const call = yield* Effect.fork(upstream.call(yield* upstream.route("m"), REQUEST, options));
  return { times, failure: Effect.flip(Fiber.join(call)) };
});

it.scoped.each([
  ["a busy server", true, answering(503), [0, 250, 1250]],
  ["a Retry-After", true, answering(429, "20"), [0, 20_000, 40_000]],
  ["a Retry-After that is a date", true, answering(429, new Date(0).toUTCString()), [0, 250, 1250]],
  ["a long Retry-After", true, answering(429, "21"), [0]],
  ["a refused key", true, answering(401), [0]],
  ["a lost connection", true, DISCONNECTED, [0, 250, 1250]],
  ["a busy server", false, answering(503), [0]],
  ["a lost connection", false, DISCONNECTED, [0, 0]],
])(
  "the times of the attempts after %s, with patient: %s",
  ([, patient, reply, expected]) =>
    Effect.gen(function* () {
      const { times, failure } = yield* startCall(reply, { patient, halt: new Halt() });
      yield* TestClock.adjust("1 minute");
      expect([(yield* failure)._tag, times]).toEqual(["UpstreamError", expected]);
    }),
);

it.scoped("a response that is stopped does not wait for the next attempt", () =>
  Effect.gen(function* () {
    const halt = new Halt();
    const { times, failure } = yield* startCall(answering(503), { patient: true, halt });
    yield* TestClock.adjust("100 millis");
    yield* halt.stop(CANCELLED);
    expect([yield* failure, times]).toEqual([CANCELLED, [0]]);
  }));
