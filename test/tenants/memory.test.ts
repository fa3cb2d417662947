// How `limits.inFlight` is shared out, and how requests wait for it.
import { expect, it, test } from "@effect/vitest";
import { Effect, Exit, FastCheck as fc, Fiber, Scope, TestClock } from "effect";
import {
  growTo,
  InFlight,
  reserve,
  scopedReservation,
  withNewAccount,
} from "../../src/services/admission/in_flight.ts";
import { makeMemoryBudget } from "../../src/services/admission/memory_budget.ts";

const MiB = 2 ** 20;
const LIMIT = 256 * MiB;

/** Makes `count` requests of `size` MiB, and returns how many fit. */
const take = (budget, tenant, size, count = 1) =>
  Array.from({ length: count }, () => budget.account(tenant).reservation())
    .filter((reservation) => reservation.tryReserve(size * MiB)).length;

test("a gateway's only tenant may use the whole budget", () => {
  expect(take(makeMemoryBudget(LIMIT, () => false), "ann", 1, 300)).toBe(256);
});

test("each of several tenants leaves as much free as it takes", () => {
  const budget = makeMemoryBudget(LIMIT, () => true);
  expect(["ann", "bob", "cat"].map((tenant) => take(budget, tenant, 1, 300))).toEqual([
    128,
    64,
    32,
  ]);
});

test("a request as large as the budget fits, and leaves another tenant a quarter", () => {
  const budget = makeMemoryBudget(LIMIT, () => true);
  expect([take(budget, "ann", 256), take(budget, "ann", 1)]).toEqual([1, 0]);
  expect([take(budget, "bob", 65), take(budget, "bob", 64)]).toEqual([0, 1]);
});

test("a small request fits in a full budget", () => {
  const budget = makeMemoryBudget(LIMIT, () => false);
  expect([take(budget, "ann", 256), take(budget, "ann", 1 / 16), take(budget, "ann", 1 / 8)])
    .toEqual([1, 1, 0]);
});

test("a flood of small requests is bounded, and leaves room for another tenant", () => {
  const budget = makeMemoryBudget(LIMIT, () => true);
  expect(take(budget, "ann", 1 / 16, 5000)).toBe(256 * 16);
  expect([take(budget, "bob", 64), take(budget, "cat", 1 / 16, 100)]).toEqual([1, 16]);
});

test("a tenant that came late gets an equal share as the other's requests end", () => {
  const budget = makeMemoryBudget(LIMIT, () => true);
  const running = [];
  const ask = (tenant) => {
    const reservation = budget.account(tenant).reservation();
    reservation.enqueue(MiB, () => running.push({ tenant, reservation }));
  };
  for (const tenant of ["ann", "bob"]) for (let i = 0; i < 500; i++) ask(tenant);
  for (let i = 0; i < 300; i++) running.shift().reservation.release();
  const [ann, bob] = ["ann", "bob"].map((name) => running.filter(({ tenant }) => tenant === name));
  expect(Math.abs(ann.length - bob.length)).toBeLessThanOrEqual(1);
});

test("one tenant's requests that wait for each other do not take another's last room", () => {
  const budget = makeMemoryBudget(LIMIT, () => true);
  const both = [1, 2].map(() => budget.account("ann").reservation());
  const answers = [];
  for (const reservation of both) reservation.forceReserve(80 * MiB);
  both.forEach((one, i) => one.enqueue(200 * MiB, (granted) => answers.push([i, granted])));
  expect([answers, take(budget, "bob", 64)]).toEqual([[[1, false]], 1]);
});

test("requests that ask for more while they hold some all end, within a bound", () => {
  const request = fc.record({
    tenant: fc.constantFrom("ann", "bob", "cat"),
    sizes: fc.array(fc.integer({ min: 1, max: 150 }), { minLength: 1, maxLength: 4 }),
  });
  const turns = fc.infiniteStream(fc.nat());
  const property = fc.property(fc.boolean(), fc.array(request), turns, (isShared, all, turns) => {
    const budget = makeMemoryBudget(LIMIT, () => isShared);
    let ended = 0;
    // The next step of each request that is not waiting.
    const ready = all.map(({ tenant, sizes }) => {
      const reservation = budget.account(tenant).reservation();
      const end = () => (ended++, reservation.release());
      const step = (held, [size, ...rest]) => () =>
        size === undefined ? end() : reservation.enqueue(
          (held + size) * MiB,
          (granted) => ready.push(granted ? step(held + size, rest) : end),
        );
      return step(0, sizes);
    });
    while (ready.length > 0) {
      ready.splice(turns.next().value % ready.length, 1)[0]();
      expect(budget.used()).toBeLessThanOrEqual(LIMIT * 1.25);
    }
    expect([ended, budget.used()]).toEqual([all.length, 0]);
  });
  fc.assert(property, { seed: 15, numRuns: 1000 });
});

const withBudget = (effect) =>
  Effect.provideService(effect, InFlight, makeMemoryBudget(LIMIT, () => false));

/** Starts a request that reserves each of `sizes` a second apart, and holds them until `end`. */
const start = Effect.fnUntraced(function* (...sizes) {
  const scope = yield* Scope.make();
  const request = { state: "waiting", end: Scope.close(scope, Exit.void) };
  const fiber = yield* Effect.forEach(
    sizes,
    (size, i) => Effect.zipRight(i > 0 ? Effect.sleep(1000) : Effect.void, reserve(size * MiB)),
  ).pipe(
    Effect.match({ onSuccess: () => "running", onFailure: ({ code }) => code }),
    Effect.tap((state) => request.state = state),
    Scope.extend(scope),
    withNewAccount("ann"),
    Effect.fork,
  );
  yield* TestClock.adjust(0);
  return Object.assign(request, { leave: Fiber.interrupt(fiber) });
});

const statesAfter = (duration, ...requests) =>
  Effect.map(TestClock.adjust(duration), () => requests.map(({ state }) => state));

it.effect("requests get room in order, or 503 after 10 seconds", () =>
  withBudget(Effect.gen(function* () {
    const [first, ...rest] = [yield* start(200), yield* start(200), yield* start(10)];
    const last = yield* start(100);
    expect(yield* statesAfter(9000, ...rest)).toEqual(["waiting", "waiting"]);
    yield* first.end;
    expect(yield* statesAfter(999, ...rest, last)).toEqual(["running", "running", "waiting"]);
    expect(yield* statesAfter(1, last)).toEqual(["overloaded"]);
  })));

it.effect("a reservation that grows in steps waits 10 seconds in all", () =>
  withBudget(Effect.scoped(Effect.gen(function* () {
    const [, small] = [yield* start(200), yield* start(50)];
    const reservation = yield* withNewAccount("ann")(scopedReservation);
    const growing = yield* Effect.fork(
      Effect.forEach([50, 100], (size) => growTo(reservation, size * MiB)),
    );
    yield* TestClock.adjust(6000);
    yield* small.end;
    yield* TestClock.adjust(3999);
    expect([growing.unsafePoll(), (yield* InFlight).used()]).toEqual([null, 250 * MiB]);
    yield* TestClock.adjust(1);
    expect(growing.unsafePoll()).toMatchObject({ cause: { error: { code: "overloaded" } } });
  }))));

it.effect("a waiter that is interrupted makes way for the next", () =>
  withBudget(Effect.gen(function* () {
    const [, large, small] = [yield* start(200), yield* start(200), yield* start(10)];
    yield* large.leave;
    expect(yield* statesAfter(0, small)).toEqual(["running"]);
    expect((yield* InFlight).used()).toBe(210 * MiB);
  })));

it.effect("when requests wait for each other, the oldest goes a little past the limit", () =>
  withBudget(Effect.gen(function* () {
    const [older, younger] = [yield* start(128, 10), yield* start(128, 10)];
    expect(yield* statesAfter(1000, older, younger)).toEqual(["running", "waiting"]);
    yield* older.end;
    expect(yield* statesAfter(0, younger)).toEqual(["running"]);
  })));

it.effect("if that is not enough, the youngest gives way at once", () =>
  withBudget(Effect.gen(function* () {
    const [older, younger] = [yield* start(128, 100), yield* start(128, 100)];
    expect(yield* statesAfter(1000, older, younger)).toEqual(["waiting", "overloaded"]);
    yield* younger.end;
    expect(yield* statesAfter(0, older)).toEqual(["running"]);
  })));
