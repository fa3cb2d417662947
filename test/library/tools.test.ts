// An application's own tools: their arguments, results, failures, services and scope.
import { describe, expect, it, test } from "@effect/vitest";
import {
  Context,
  Data,
  Deferred,
  Effect,
  Fiber,
  Layer,
  Logger,
  Option,
  Schema,
  Stream,
  TestClock,
} from "effect";
import { toWebHandler } from "../../src/http/mod.ts";
import { Gateway, Tool } from "../../src/mod.ts";
import { execute } from "../../src/pipeline/mod.ts";
import { checkStream, firstRound, ScriptedUpstream } from "../../src/testing/mod.ts";
import { answerOf, itemsOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE, thenAnswer } from "../support/mcp.ts";
import { imagesIn, resultsIn } from "../support/model.ts";
import { collect, COMPLETED, gatewayCall, testLayer, through } from "../support/stages.ts";

const REQUEST = { model: "m", input: "hi" };
const CALL = { calls: [{ name: "app__t" }] };

const toolOf = (handler, options) => Tool.make({ name: "t", description: "", handler, ...options });

const layerOf = (tool, options) =>
  testLayer({ script: thenAnswer(CALL), tools: [tool], ...options });

/** Has the model call a tool once. Gives the call's item, what the model read, and the logs. */
const callOnce = (tool, { args, ...options } = {}) =>
  Effect.gen(function* () {
    const logs = [];
    const logger = Logger.add(Logger.map(Logger.stringLogger, (line) => logs.push(line)));
    const script = [{ calls: [{ name: "app__t", arguments: args }] }, DONE];
    const [events, requests] = yield* Effect.all([
      collect(Gateway.stream(REQUEST)),
      Effect.flatMap(ScriptedUpstream, ({ requests }) => requests),
    ]).pipe(Effect.provide(layerOf(tool, { script, ...options })), Effect.provide(logger));
    const response = checkStream(events);
    expect(answerOf(response)).toBe("Done.");
    const [item] = itemsOf(response, "mcp_call");
    return { response, item, requests, read: resultsIn(requests[1])[0], logs: logs.join("\n") };
  });

describe("arguments", () => {
  const parameters = Schema.Struct({
    day: Schema.Date,
    count: Schema.Int.pipe(Schema.positive()),
    unit: Schema.optionalWith(Schema.String, { default: () => "m" }),
  });

  it.effect("are repaired and then decoded, and come with the tenant and the response", () =>
    Effect.gen(function* () {
      const seen = [];
      const tool = toolOf((...given) => Effect.sync(() => void seen.push(given)), { parameters });
      const { response } = yield* callOnce(tool, { args: "{day: '2026-01-02', count: '3'}" });
      expect(seen).toEqual([[
        { day: new Date("2026-01-02"), count: 3, unit: "m" },
        { tenant: "default", responseId: response.id },
      ]]);
    }));

  it.effect("that do not fit are each named to the model, and nothing runs", () =>
    Effect.gen(function* () {
      const tool = toolOf(() => Effect.die("ran"), { parameters });
      const { item, read, logs } = yield* callOnce(tool, { args: { count: -1 } });
      expect(read).toMatch(/did not run\.\nday: is missing\ncount: Expected a positive number/);
      expect([item.error.code, logs]).toEqual([-32602, ""]);
    }));

  it.effect("may hold numbers that JavaScript rounds", () =>
    Effect.gen(function* () {
      const tool = toolOf(({ pi, id }) => Effect.succeed(`${pi} ${id}`), {
        parameters: Schema.Struct({ pi: Schema.Array(Schema.Number), id: Schema.BigInt }),
      });
      const args = '{"pi":[3.14159265358979323846],"id":12345678901234567891}';
      expect((yield* callOnce(tool, { args })).read).toBe(`${Math.PI} 12345678901234567891`);
    }));
});

describe("a result", () => {
  const lookalike = { _tag: "Content", parts: ["a"] };
  it.effect.each([
    ["text", "3 in stock", "3 in stock"],
    ["an object", { at: new Date(0), left: [3] }, '{"at":"1970-01-01T00:00:00.000Z","left":[3]}'],
    ["zero", 0, "0"],
    ["null", null, "null"],
    ["data that looks like content", lookalike, JSON.stringify(lookalike)],
    ["nothing", undefined, expect.stringContaining("returned nothing")],
  ])("may be %s", ([, value, expected]) =>
    Effect.gen(function* () {
      const { item, read } = yield* callOnce(toolOf(() => Effect.succeed(value)));
      expect([item.status, read]).toEqual(["completed", expected]);
    }));

  it.live("may hold images and files", () =>
    Effect.gen(function* () {
      const png = yield* Effect.promise(() => solid(8, 8).png().toBuffer());
      const bytes = new TextEncoder().encode("--rope,3--").subarray(2, -2);
      const content = Tool.content("The plan.", { bytes: png, mimeType: "image/png" }, {
        bytes,
        mimeType: "text/csv",
        name: "stock.csv",
      });
      const { item, read, requests } = yield* callOnce(toolOf(() => Effect.succeed(content)));
      expect(read).toMatch(/The plan\.[^]*stock\.csv.*\nrope,3(\n|$)/);
      expect(imagesIn(requests[1])).toHaveLength(1);
      expect(item.output).toMatch(/\[image\/png, .*\]\(\/v1\/media\//);
    }));

  it.effect("that is long can be read in parts", () =>
    Effect.gen(function* () {
      const text = `${"a ".repeat(20_000)}needle ${"b ".repeat(20_000)}`;
      const script = (body, position) => {
        if (position !== 1) return position === 0 ? CALL : DONE;
        const [id] = /\bmedia_\w+|\bmed\w+/.exec(resultsIn(body)[0]);
        return { calls: [{ name: "read_tool_output", arguments: { id, offset: 39_990 } }] };
      };
      const config = { limits: { resultText: 4096 } };
      const { read, requests } = yield* callOnce(toolOf(() => Effect.succeed(text)), {
        script,
        config,
      });
      expect(read).not.toContain("needle");
      expect(resultsIn(requests[2])[1]).toContain("needle");
    }));

  it.effect("passes through afterExecute", () =>
    Effect.gen(function* () {
      const afterExecute = Stream.map((event) =>
        event._tag === "Returned"
          ? { ...event, result: { blocks: [{ _tag: "Text", text: event.tool.label }] } }
          : event
      );
      const { read } = yield* callOnce(toolOf(() => Effect.succeed("secret")), { afterExecute });
      expect(read).toBe("app");
    }));

  it.effect("gives a bigint as a string, with all of its digits", () =>
    Effect.gen(function* () {
      const { read } = yield* callOnce(toolOf(() => Effect.succeed({ id: 2n ** 63n })));
      expect(read).toBe('{"id":"9223372036854775808"}');
    }));

  const cycle = {};
  cycle.self = cycle;
  it.effect.each([
    ["a cycle", cycle],
    ["a Map", { stock: new Map([["rope", 3]]) }],
    ["a Promise", Promise.resolve(1)],
    ["bytes", new Uint8Array(1)],
    ["a Buffer", { file: Buffer.from("a") }],
    ["a function", () => 1],
    ["an Error", new Error("secret")],
    ["a file with no bytes", Tool.content({ mimeType: "image/png" })],
  ])("is a failure if it is %s", ([, value]) =>
    Effect.gen(function* () {
      const { item, read, logs } = yield* callOnce(toolOf(() => Effect.succeed(value)));
      expect(item.status).toBe("failed");
      expect(read).toContain("The tool ran, but its result could not be written");
      expect(logs).toMatch(/ERROR.*could not be written.*TypeError[^]*app__t/);
    }));

  it.effect("is a failure if it is over limits.messageSize", () =>
    Effect.gen(function* () {
      const config = { limits: { messageSize: 2048 } };
      const { read } = yield* callOnce(toolOf(() => Effect.succeed("é".repeat(1025))), { config });
      expect(read).toMatch(/The tool ran.*limits\.messageSize/);
    }));
});

describe("a failure", () => {
  class OutOfStock extends Data.TaggedError("OutOfStock") {}
  class Closed extends Schema.TaggedError()("Closed", { until: Schema.Number }) {}
  class DbError
    extends Schema.TaggedError()("DbError", { op: Schema.String, cause: Schema.Defect }) {}
  const dbError = new DbError({ op: "load", cause: new Error("secret") });
  const leaky = Object.assign(new Error("Timed out"), { toJSON: () => ({ key: "secret" }) });

  it.effect.each([
    [new OutOfStock({ item: "rope", left: 0n }), 'OutOfStock: {"item":"rope","left":"0"}'],
    [new OutOfStock({ message: "No rope.", key: "secret" }), "OutOfStock: No rope."],
    [new OutOfStock({ cause: new Error("secret") }), "OutOfStock"],
    [new OutOfStock({ error: leaky }), 'OutOfStock: {"error":"Timed out"}'],
    [new Closed({ until: 9 }), expect.stringMatching(/^Closed: .*"until": ?9/)],
    [dbError, 'DbError: {"op":"load"}'],
    [new OutOfStock({ error: dbError }), 'OutOfStock: {"error":"DbError"}'],
    [[new OutOfStock(), dbError], 'OutOfStock\nDbError: {"op":"load"}'],
    [new Error("No rope."), "No rope."],
    ["No rope.", "No rope."],
    [404, "404"],
  ])("is read by the model and the client: %#", ([error, text]) =>
    Effect.gen(function* () {
      const { item, read, logs } = yield* callOnce(toolOf(() => Effect.fail(error)));
      expect(item.error).toMatchObject({ type: "mcp_tool_execution_error", content: [{ text }] });
      expect(read).toContain(item.error.content[0].text);
      expect(logs).toBe("");
    }));

  const secret = () => {
    throw new Error("secret");
  };
  it.effect.each([
    ["dies", toolOf(() => Effect.sync(secret)), /secret/],
    ["throws", toolOf(secret), /secret/],
    ["interrupts itself", toolOf(() => Effect.interrupt), /ERROR/],
    ["interrupts its fiber", toolOf(() => Effect.withFiberRuntime(Fiber.interrupt)), /ERROR/],
    ["gives no Effect", toolOf(() => Promise.resolve("secret")), /ERROR/],
    [
      "fails, and dies as it cleans up",
      toolOf(() => Effect.ensuring(Effect.fail("no"), Effect.sync(secret))),
      /secret/,
    ],
    [
      "has a Schema that throws",
      toolOf(Effect.succeed, { parameters: Schema.Struct({}).pipe(Schema.filter(secret)) }),
      /secret/,
    ],
  ])("is logged and not shown if the tool %s", ([, tool, logged]) =>
    Effect.gen(function* () {
      const { response, requests, read, logs } = yield* callOnce(tool);
      expect(read).toContain("failed unexpectedly");
      expect(JSON.stringify([response, requests])).not.toMatch(/secret|\.ts:/);
      expect(logs).toMatch(logged);
      expect(logs).toContain("app__t");
    }));

  it.effect.each([
    ["stops", Effect.interruptible, 1],
    ["cannot be stopped", Effect.uninterruptible, 0],
  ])(
    "follows limits.toolTotal, for a handler that %s",
    ([, region, interruptions]) =>
      Effect.gen(function* () {
        const started = yield* Deferred.make();
        let stopped = 0;
        const tool = toolOf(() =>
          Deferred.succeed(started, true).pipe(
            Effect.zipRight(Effect.sleep("1 day")),
            Effect.onInterrupt(() => Effect.sync(() => stopped++)),
            region,
          )
        );
        const fiber = yield* Effect.fork(
          callOnce(tool, { config: { limits: { toolTotal: "3m" } } }),
        );
        yield* started;
        yield* TestClock.adjust("179 seconds");
        expect(stopped).toBe(0);
        yield* TestClock.adjust("6 seconds");
        const { item, read } = yield* fiber;
        expect([item.error.code, stopped]).toEqual([-32001, interruptions]);
        expect(read).toMatch(/timed out.*3m.*limits\.toolTotal/);
      }),
  );
});

describe("a handler", () => {
  const User = Context.GenericTag("User");
  const whoAmI = toolOf((_, { tenant }) => Effect.map(User, (user) => `${user} of ${tenant}`));
  const withUser = Layer.provide(layerOf(whoAmI), Layer.succeed(User, "nobody"));
  const outputOf = (response) => itemsOf(response, "mcp_call")[0].output;

  it.effect("has its caller's services, or else the Layer's", () =>
    Effect.gen(function* () {
      const responses = yield* Effect.all([
        Gateway.create(REQUEST),
        Effect.provideService(Gateway.create(REQUEST, { tenant: "shop" }), User, "ann"),
      ], { concurrency: 2 });
      expect(responses.map(outputOf)).toEqual(["nobody of default", "ann of shop"]);
    }).pipe(Effect.provide(withUser)));

  it.scoped("runs in the execute stage alone, with the Layer's services", () =>
    Effect.gen(function* () {
      const round = yield* firstRound(REQUEST);
      const sorted = {
        _tag: "Sorted",
        outcome: COMPLETED,
        calls: [gatewayCall(round, 0, "app__t")],
      };
      const events = yield* through(execute(round), [sorted]);
      expect(events.at(-1).result.blocks).toEqual([{ _tag: "Text", text: "nobody of default" }]);
    }).pipe(Effect.provide(withUser)));

  test("has the services that toWebHandler is given", async () => {
    const { handler, dispose } = toWebHandler({}, {
      tools: [whoAmI],
      services: Layer.merge(ScriptedUpstream.layer([CALL, DONE]), Layer.succeed(User, "bob")),
    });
    const body = JSON.stringify(REQUEST);
    const http = await handler(
      new Request("http://localhost/v1/responses", { method: "POST", body }),
    );
    expect(outputOf(await http.json())).toBe("bob of default");
    await dispose();
  });

  it.effect("is in the response's trace", () =>
    Effect.gen(function* () {
      const tool = toolOf(() =>
        Effect.map(Effect.currentSpan, ({ parent }) => Option.getOrThrow(parent).name).pipe(
          Effect.withSpan("lookup"),
        )
      );
      expect((yield* callOnce(tool)).read).toBe("invoke_agent");
    }));

  it.effect("keeps what it acquires until the response ends, even if a finalizer dies", () =>
    Effect.gen(function* () {
      const steps = [];
      const step = (name) => Effect.sync(() => void steps.push(name));
      const tool = toolOf(() =>
        Effect.acquireRelease(step("open"), () => Effect.zipRight(step("close"), Effect.die("no")))
      );
      const script = (body) => (steps.push("model"), thenAnswer(CALL)(body));
      yield* Effect.gen(function* () {
        expect((yield* Gateway.create(REQUEST)).status).toBe("completed");
        expect(steps).toEqual(["model", "open", "model", "close"]);
      }).pipe(Effect.provide(layerOf(tool, { script })));
    }));

  it.effect("is interrupted when its caller leaves, before its resources are released", () =>
    Effect.gen(function* () {
      const started = yield* Deferred.make();
      const steps = [];
      const step = (name) => () => Effect.sync(() => steps.push(name));
      const tool = toolOf(() =>
        Effect.addFinalizer(step("released")).pipe(
          Effect.zipRight(Deferred.succeed(started, true)),
          Effect.zipRight(Effect.never),
          Effect.onInterrupt(step("interrupted")),
        )
      );
      yield* Effect.gen(function* () {
        const fiber = yield* Effect.fork(Gateway.create(REQUEST));
        yield* started;
        yield* Fiber.interrupt(fiber);
        expect(steps).toEqual(["interrupted", "released"]);
      }).pipe(Effect.provide(layerOf(tool)));
    }));

  it.effect.each([
    [false, ["start", "end", "start", "end"]],
    [true, ["start", "start", "end", "end"]],
  ])(
    "with readOnly %s, overlaps another only if it may",
    ([readOnly, expected]) =>
      Effect.gen(function* () {
        const steps = [];
        const tool = toolOf(
          Effect.fn(function* () {
            steps.push("start");
            yield* Effect.repeatN(Effect.yieldNow(), 50);
            steps.push("end");
          }),
          { readOnly },
        );
        yield* callOnce(tool, { script: [{ calls: [...CALL.calls, ...CALL.calls] }, DONE] });
        expect(steps).toEqual(expected);
      }),
  );
});
