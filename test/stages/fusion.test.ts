import { expect, it } from "@effect/vitest";
import { Array, Chunk, Effect, Either, FastCheck as fc, identity, Stream } from "effect";
import { lift } from "../../src/pipeline/fusion.ts";
import {
  budget,
  compact,
  emit,
  execute,
  intercept,
  parse,
  reorder,
} from "../../src/pipeline/mod.ts";
import { checkStream, firstRound } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { mcpTool } from "../support/gateway.ts";
import { collect, testLayer } from "../support/stages.ts";

const runningSum = lift(() => {
  let sum = 0;
  return (n, out) => out.push(sum += n);
});
const oddsTwice = lift(() => (n, out) => n % 2 === 1 && out.push(n, n));

it.effect.prop(
  "fused stages give what Stream's operators give, each time that they are run",
  [fc.array(fc.array(fc.nat(9)))],
  ([batches]) =>
    Effect.gen(function* () {
      const source = Stream.fromChunks(...batches.map(Chunk.fromIterable));
      const expected = yield* collect(source.pipe(
        Stream.mapAccum(0, (sum, n) => [sum + n, sum + n]),
        Stream.mapConcat((n) => n % 2 === 1 ? [n, n] : []),
      ));
      const fused = source.pipe(runningSum, oddsTwice);
      const unfused = source.pipe(runningSum, Stream.rechunk(1), oddsTwice);
      expect(yield* Effect.forEach([fused, fused, unfused], collect)).toEqual([
        expected,
        expected,
        expected,
      ]);
    }),
  { fastCheck: { seed: 7, numRuns: 40 } },
);

it.effect("an operator between two stages is not skipped", () =>
  Effect.map(
    collect(Stream.make(1, 2).pipe(runningSum, Stream.map((n) => n * 5), oddsTwice)),
    (all) => expect(all).toEqual([5, 5, 15, 15]),
  ));

it.effect("a failure follows the events before it, and the source is closed", () =>
  Effect.gen(function* () {
    let closed = 0;
    const source = Stream.concat(Stream.make(1), Stream.fail("cut")).pipe(
      Stream.ensuring(Effect.sync(() => closed++)),
    );
    expect(yield* collect(source.pipe(runningSum, oddsTwice, Stream.either)))
      .toEqual([Either.right(1), Either.right(1), Either.left("cut")]);
    expect(closed).toBe(1);
  }));

const layer = testLayer({
  servers: {
    s: { echo: { run: ({ n }) => Effect.succeed(`Got ${n}`) } },
    asks: { echo: { run: () => Effect.die("It was never approved.") } },
  },
});
const TOOLS = [
  mcpTool("s"),
  mcpTool("asks", { require_approval: "always" }),
  { type: "function", name: "own" },
];

const words = fc.array(fc.constantFrom("a", " b", "é🌊"), { maxLength: 3 });
const anyAnswer = fc.record({
  reasoning: words,
  text: words,
  cutOff: fc.constantFrom(false, false, false, true),
  calls: fc.array(
    fc.record({
      name: fc.constantFrom("s__echo", "s__echo", "s__echo", "unknown", "asks__echo", "own"),
      arguments: fc.oneof(fc.record({ n: fc.nat(9) }), fc.constant('{"n":')),
    }),
    { maxLength: 3 },
  ),
});

/** Runs a whole response through the seven stages, with `between` after each of them. */
const respond = (between, answers, readSize) =>
  Effect.gen(function* () {
    let round = yield* firstRound({ model: "m", input: "hi", tools: TOOLS });
    const rounds = [];
    for (const answer of [...answers, { text: "Done" }]) {
      const reads = Array.chunksOf(Buffer.from(encodeAnswer("chat", answer)), readSize);
      const stages = [
        parse(round),
        reorder,
        intercept(round),
        execute(round),
        budget(round),
        compact(round),
      ];
      const bytes = Stream.fromChunks(...reads.map((read) => Chunk.of(Buffer.from(read))));
      const events = yield* collect(stages.reduce((input, stage) => between(stage(input)), bytes));
      rounds.push(events);
      if (events.at(-1)._tag === "Finish") break;
      round = { ...round, state: events.at(-1).state };
    }
    const all = Stream.fromIterable(rounds.flat()).pipe(
      lift(() => (event, out) => out.push(event)),
    );
    const sent = yield* collect(emit(round.job)(between(all)));
    checkStream(sent);
    // Calls finish in any order, so only the events of one item have a fixed order.
    const numbered = sent.map(({ sequence_number, ...event }) => event);
    return withoutRandomParts({
      rounds: rounds.map((events) => Array.groupBy(events, ({ index }) => String(index))),
      sent: Array.groupBy(numbered, ({ output_index }) => String(output_index)),
    });
  }).pipe(Effect.scoped);

const withoutRandomParts = (value) =>
  JSON.parse(JSON.stringify(value).replace(/_[0-9a-f]{24,}|sluice1\.[\w-]+/g, "…"));

// Not `it.layer`, which replaces the methods of the `it` that all test files share.
it.effect.prop(
  "the real stages give the same events fused and unfused",
  [fc.array(anyAnswer, { minLength: 1, maxLength: 3 }), fc.integer({ min: 7, max: 600 })],
  ([answers, readSize]) =>
    Effect.gen(function* () {
      const fused = yield* respond(identity, answers, readSize);
      expect(yield* respond(Stream.rechunk(1), answers, readSize)).toEqual(fused);
    }).pipe(Effect.provide(layer)),
  { fastCheck: { seed: 7, numRuns: 30 } },
);
