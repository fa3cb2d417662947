import { expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc } from "effect";
import { reorder } from "../../src/pipeline/mod.ts";
import { REORDER_WINDOW } from "../../src/pipeline/stages/reorder.ts";
import { COMPLETED, itemEvents, message, outline, through } from "../support/stages.ts";

const END = { _tag: "End", outcome: COMPLETED };
const eventsAt = (index) => itemEvents(index, message(`item ${index}`));

it.effect.prop(
  "any interleaving of items comes out in index order, with nothing lost",
  [fc.uniqueArray(fc.nat(30), { minLength: 1, maxLength: 12 }), fc.infiniteStream(fc.nat())],
  ([indexes, picks]) =>
    Effect.gen(function* () {
      const queues = indexes.map(eventsAt);
      const shuffled = [];
      for (let left = queues; left.length > 0; left = left.filter(({ length }) => length > 0)) {
        shuffled.push(left[picks.next().value % left.length].shift());
      }
      const out = yield* through(reorder, [...shuffled, END]);

      const inOrder = indexes.toSorted((a, b) => a - b);
      for (const tag of ["Open", "Close"]) {
        expect(out.filter(({ _tag }) => _tag === tag).map(({ index }) => index)).toEqual(inOrder);
      }
      for (const index of indexes) {
        expect(out.filter((event) => event.index === index)).toEqual(eventsAt(index));
      }
      expect(out.at(-1)).toBe(END);
    }),
  { fastCheck: { seed: 3, numRuns: 300 } },
);

it.effect("the deltas of an open item never wait, but its close does", () =>
  Effect.gen(function* () {
    const [open, delta, close] = eventsAt(0);
    const out = yield* through(reorder, [open, ...eventsAt(1), delta, close]);
    expect(outline(out)).toEqual(["Open 0", "Open 1", "Delta 1", "Delta 0", "Close 0", "Close 1"]);
  }));

it.effect("waits for a missing index for a bounded number of events", () =>
  Effect.gen(function* () {
    const [open, delta] = eventsAt(1);
    const atLimit = [open, ...Array(REORDER_WINDOW - 1).fill(delta)];
    expect(yield* through(reorder, atLimit)).toEqual([]);
    const late = [...atLimit, delta, eventsAt(0)[0]];
    expect(yield* through(reorder, late)).toEqual(late);
  }));
