import { expect, it } from "@effect/vitest";
import { Effect, Fiber, TestClock } from "effect";
import { McpError, UnavailableError } from "../../src/mod.ts";
import { execute } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { mcpTool } from "../support/gateway.ts";
import { COMPLETED, gatewayCall, testLayer, through } from "../support/stages.ts";

/**
 * Sleeps for `seconds`, reporting progress at intervals, and returns the time at which it started.
 */
const run = ({ seconds = 10, progressEvery = 1000 }, progress) =>
  Effect.gen(function* () {
    const startedAt = yield* TestClock.currentTimeMillis;
    yield* Effect.raceFirst(
      Effect.sleep(seconds * 1000),
      Effect.forever(Effect.delay(progress(), progressEvery * 1000)),
    );
    return String(startedAt / 1000);
  });

const failing = { run: () => new McpError({ reason: "Rpc", code: -32602, message: "bad" }) };
const servers = {
  s: { read: { run, readOnly: true }, write: { run }, failing },
  t: { write: { run } },
};

const startCalls = (calls) =>
  Effect.gen(function* () {
    const round = yield* firstRound({
      model: "m",
      input: "hi",
      tools: [mcpTool("s"), mcpTool("t")],
    });
    const sorted = {
      _tag: "Sorted",
      outcome: COMPLETED,
      calls: calls.map(([name, args = "{}"], index) => gatewayCall(round, index, name, args)),
    };
    return { round, fiber: yield* Effect.fork(through(execute(round), [sorted])) };
  });

/** The results, in the order that they leave the stage. */
const results = (calls, config = {}) =>
  Effect.gen(function* () {
    const { fiber } = yield* startCalls(calls);
    yield* TestClock.adjust("1 hour");
    const out = yield* Fiber.join(fiber);
    expect(out[0]._tag).toBe("ModelDone");
    return out.filter(({ _tag }) => _tag === "Returned");
  }).pipe(Effect.provide(testLayer({ servers, config })));

const startTimes = (out) =>
  out.toSorted((a, b) => a.index - b.index).map(({ result }) => Number(result.blocks[0].text));

const MIXED = [["s__read"], ["s__read"], ["s__write"], ["s__read"], ["s__read"], ["t__write"]];

it.scoped("on one server, a write waits for the calls before it and holds back those after it", () =>
  Effect.map(results(MIXED), (out) => expect(startTimes(out)).toEqual([0, 0, 10, 20, 20, 0])));

it.scoped("with `parallel`, all calls to a server start at once", () =>
  Effect.map(
    results(MIXED, { mcpServers: { s: { command: "s", parallel: true } } }),
    (out) => expect(startTimes(out)).toEqual([0, 0, 0, 0, 0, 0]),
  ));

it.scoped("results leave as they finish", () =>
  Effect.map(
    results([["s__read", '{"seconds":9}'], ["s__read", '{"seconds":1}']]),
    (out) => expect(out.map(({ index }) => index)).toEqual([1, 0]),
  ));

it.scoped.each([
  ["a protocol error", ["s__failing"], { code: -32602, message: "bad" }],
  ["arguments that are cut off", ["s__write", '{"path": "a'], {
    code: -32602,
    message: expect.stringContaining("did not run"),
  }],
  ["a timeout with no progress", ["s__write", '{"seconds":121}'], {
    code: -32001,
    message: expect.stringContaining("2m with no result or progress"),
  }],
  ["endless progress", ["s__write", '{"seconds":601,"progressEvery":60}'], {
    code: -32001,
    message: expect.stringContaining("limits.toolTotal"),
  }],
])(
  "%s is a result",
  ([, call, failure]) =>
    Effect.map(results([call]), ([{ result }]) => expect(result.failure).toMatchObject(failure)),
);

it.scoped("progress keeps a call alive past its timeout", () =>
  Effect.map(
    results([["s__write", '{"seconds":599,"progressEvery":119}']]),
    ([{ result }]) => expect(result.failure).toBeUndefined(),
  ));

it.scoped("halting the response stops its calls", () =>
  Effect.gen(function* () {
    const { round, fiber } = yield* startCalls([["s__write"]]);
    yield* TestClock.adjust("1 second");
    const error = new UnavailableError({ code: "stop", message: "stop" });
    yield* round.job.halt.stop(error);
    expect(yield* Effect.flip(Fiber.join(fiber))).toMatchObject({ code: "stop" });
  }).pipe(Effect.provide(testLayer({ servers }))));
