// When counts are written and read, on a real store and a test clock.
import { it } from "@effect/vitest";
import { Effect, Exit, Fiber, Logger, Scope, TestClock } from "effect";
import { expect } from "vitest";
import { StoreError } from "../../src/domain/errors.ts";
import { NO_COUNTS, totalOf } from "../../src/domain/usage.ts";
import { openStore } from "../../src/services/store/sql/sql_store.ts";
import { makeCounter } from "../../src/services/usage/counter.ts";

const TODAY = { from: "1970-01-01", to: "1970-01-01" };
const DOWN = new StoreError({ reason: "down" });

const tokensIn = (rows) => totalOf(rows).input_tokens;
const spend = (counter, input_tokens) =>
  counter.add({ tenant: "ann", upstream: "u", model: "m" }, { ...NO_COUNTS, input_tokens });
const isOver = (counter, limit) => Effect.isFailure(counter.checkQuota("ann", limit));

/** A table that counts its queries, and runs each of them through `around`. */
const watchedTable = Effect.map(openStore({ _tag: "Memory" }, { memorySize: 2 ** 24 }), (store) => {
  const table = {
    queries: { add: 0, read: 0 },
    around: { add: (query) => query, read: (query) => query },
    stored: Effect.map(store.usage.read(TODAY), ({ rows }) => tokensIn(rows)),
  };
  for (const name of ["add", "read"]) {
    table[name] = (...args) =>
      Effect.suspend(() => (table.queries[name]++, table.around[name](store.usage[name](...args))));
  }
  return table;
});

const test = (name, body) =>
  it.scoped(name, () =>
    Effect.flatMap(watchedTable, Effect.fnUntraced(body)).pipe(
      Effect.provide(Logger.remove(Logger.defaultLogger)),
    ));

test("many requests make one read and one write, and idle time makes none", function* (table) {
  const counter = yield* makeCounter(table);
  const request = Effect.map(counter.checkQuota("ann", 1e6), () => spend(counter, 1));
  yield* Effect.all(Array(500).fill(request), { concurrency: 50 });
  yield* counter.checkQuota("bob", undefined);
  expect(table.queries).toEqual({ add: 0, read: 1 });
  yield* TestClock.adjust("1 minute");
  expect([table.queries, yield* table.stored]).toEqual([{ add: 1, read: 1 }, 500]);
});

for (
  const [fault, around] of Object.entries({
    "a write fails": () => DOWN,
    "a write's acknowledgement is lost": (query) => Effect.zipRight(query, DOWN),
  })
) {
  test(`nothing is lost or doubled if ${fault}`, function* (table) {
    const counter = yield* makeCounter(table);
    table.around.add = around;
    for (const total of [10, 20, 30]) {
      spend(counter, 10);
      yield* TestClock.adjust("3 seconds");
      expect(tokensIn(yield* counter.read(TODAY))).toBe(total);
      expect([yield* isOver(counter, total), yield* isOver(counter, total + 1)])
        .toEqual([true, false]);
    }
    table.around.add = (query) => query;
    yield* TestClock.adjust("3 seconds");
    expect([yield* table.stored, tokensIn(yield* counter.read(TODAY))]).toEqual([30, 30]);
  });
}

test("processes that share a store share a quota within five seconds", function* (table) {
  const [one, other] = [yield* makeCounter(table), yield* makeCounter(table)];
  spend(one, 60);
  spend(other, 40);
  yield* TestClock.adjust("2999 millis");
  expect(yield* isOver(other, 100)).toBe(false);
  yield* TestClock.adjust("2001 millis");
  expect([yield* isOver(other, 100), yield* isOver(other, 101)]).toEqual([true, false]);
});

for (const [fault, read] of Object.entries({ fails: DOWN, hangs: Effect.never })) {
  test(`a quota goes by what is known if the store ${fault}`, function* (table) {
    const [one, other] = [yield* makeCounter(table), yield* makeCounter(table)];
    spend(one, 60);
    yield* TestClock.adjust("3 seconds");
    yield* other.checkQuota("ann", 100);
    yield* TestClock.adjust("3 seconds");
    table.around.read = () => read;
    const waiting = yield* Effect.fork(isOver(other, 100));
    yield* TestClock.adjust("2 seconds");
    expect(yield* Fiber.join(waiting)).toBe(false);
    spend(other, 40);
    expect(yield* isOver(other, 100)).toBe(true);
  });
}

test("a store that hangs does not keep a process from stopping", function* (table) {
  const scope = yield* Scope.make();
  spend(yield* Scope.extend(makeCounter(table), scope), 1);
  table.around.add = () => Effect.never;
  const closing = yield* Effect.fork(Scope.close(scope, Exit.void));
  yield* TestClock.adjust("5 seconds");
  yield* Fiber.join(closing);
  expect(table.queries.add).toBe(1);
});
