// How many of a round's calls run at once, and when they wait for results to leave memory.
import { Effect, Layer, TestClock, TestContext } from "effect";
import { expect, test } from "vitest";
import { makeCallPacer } from "../../src/services/admission/call_pacer.ts";
import { InFlight } from "../../src/services/admission/in_flight.ts";
import { makeMemoryBudget } from "../../src/services/admission/memory_budget.ts";
import { MediaSpool } from "../../src/services/media/spool/media_spool.ts";
import { inFlightOf, itemsOf } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, READ_ONLY, startWithTools } from "../support/mcp.ts";
import { heldTurn } from "../support/model.ts";

const MiB = 2 ** 20;

test("64 of 100 read-only calls run at once, and the others start as those end", async () => {
  const ends = Array.from({ length: 100 }, () => latch());
  const run = ({ n }) => ends[n].opened.then(() => "ok");
  const { gateway, mcp } = await startWithTools(
    [calling(...ends.map((_, n) => ["get", { n }])), DONE],
    { get: { ...READ_ONLY, run } },
  );
  const response = gateway.create();
  await expect.poll(() => mcp.calls.length).toBe(64);
  ends[0].open();
  await expect.poll(() => mcp.calls.length).toBe(65);
  ends.forEach(({ open }) => open());
  expect(itemsOf(await response, "mcp_call").map(({ output }) => output))
    .toEqual(Array(100).fill("ok"));
});

test("the model's excerpts of long results are counted until the response ends", async () => {
  const { turn, release } = heldTurn("a", "b");
  const { gateway, model } = await startWithTools(
    [calling(...Array.from({ length: 20 }, (_, n) => ["get", { n }])), turn],
    { get: () => "word ".repeat(10_000) },
    { limits: { resultText: 10_000 } },
  );
  const response = gateway.create();
  await expect.poll(() => model.requests.length).toBe(2);
  expect(await inFlightOf(gateway)).toBeGreaterThanOrEqual(20 * 10_000);
  release();
  await response;
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("a long text is counted once while it waits for the spool", async () => {
  const [reached, written] = [latch(), latch()];
  const write = Effect.promise(() => (reached.open(), written.opened));
  const services = Layer.effect(
    MediaSpool,
    Effect.map(MediaSpool, (real) => ({
      ...real,
      put: (...entry) => Effect.zipRight(write, real.put(...entry)),
    })),
  );
  const { gateway } = await startWithTools([calling("get"), DONE], {
    get: () => "word ".repeat(200_000),
  }, { options: { services } });
  const response = gateway.create();
  await reached.opened;
  const counted = await inFlightOf(gateway);
  written.open();
  await response;
  expect(counted / 1_000_000).toBeCloseTo(1, 0);
});

/** Gives `check` a call that comes after four results of 1 MiB, where there is room for one. */
const withBacklog = (check) =>
  Effect.gen(function* () {
    const { count, pace } = yield* makeCallPacer(yield* Effect.scope);
    const result = { blocks: [{ _tag: "Text", text: "x".repeat(MiB) }] };
    const results = yield* Effect.replicateEffect(count(result), 4);
    const call = yield* Effect.fork(pace(Effect.void));
    const hasRunAfter = (time) =>
      Effect.map(TestClock.adjust(time), () => call.unsafePoll() !== null);
    yield* Effect.gen(() => check({ results, pace, hasRunAfter }));
  }).pipe(
    Effect.scoped,
    Effect.provideService(InFlight, makeMemoryBudget(8 * MiB, () => false)),
    Effect.provide(TestContext.TestContext),
    Effect.runPromise,
  );

test("a call waits for room for as long as results keep leaving memory", () =>
  withBacklog(function* ({ results, hasRunAfter }) {
    for (const { release } of results.slice(1)) {
      expect(yield* hasRunAfter("9 seconds")).toBe(false);
      release();
    }
    expect(yield* hasRunAfter("1 millis")).toBe(true);
  }));

test("once no result has left memory for 10 seconds, calls wait no more", () =>
  withBacklog(function* ({ pace, hasRunAfter }) {
    expect(yield* hasRunAfter("9 seconds")).toBe(false);
    expect(yield* hasRunAfter("1 second")).toBe(true);
    expect(yield* pace(Effect.succeed("ran"))).toBe("ran");
    expect((yield* InFlight).used()).toBe(4 * MiB);
  }));
