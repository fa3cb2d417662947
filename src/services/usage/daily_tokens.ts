// Knows how many tokens each tenant has used today, and seldom asks the store.
import { Clock, Effect, type Fiber, type Scope } from "effect";
import { dayOf, quotaTokens, totalOf } from "../../domain/usage.ts";
import { awaitWithin } from "../fibers.ts";
import type { UsageBatches } from "./batches.ts";

/** In milliseconds: how long a total from the store is used, and how long one is waited for. */
const FRESH_FOR = 2000;
const MAX_WAIT = 2000;

interface DailyTokens {
  readonly add: (tenant: string, now: number, tokens: number) => void;
  /** If the store fails or is slow, this goes by what it said last. */
  readonly used: (tenant: string) => Effect.Effect<number>;
}

interface Tally {
  /** What this process has counted. */
  own: number;
  /** What other processes, and earlier runs of this one, had stored at the last read. */
  others: number;
  read?: { readonly fiber: Fiber.RuntimeFiber<void>; readonly startedAt: number };
}

export const makeDailyTokens = Effect.fnUntraced(function* (
  read: UsageBatches["read"],
): Effect.fn.Return<DailyTokens, never, Scope.Scope> {
  const scope = yield* Effect.scope;
  const starting = yield* Effect.makeSemaphore(1);
  let today = { day: "", tallies: new Map<string, Tally>() };

  const tallyOf = (tenant: string, day: string): Tally => {
    if (day !== today.day) today = { day, tallies: new Map() };
    const tally = today.tallies.get(tenant) ?? { own: 0, others: 0 };
    today.tallies.set(tenant, tally);
    return tally;
  };

  const refresh = Effect.fnUntraced(
    function* (tally: Tally, tenant: string, day: string) {
      const { own } = tally;
      tally.others = quotaTokens(totalOf(yield* read({ tenant, from: day, to: day }))) - own;
    },
    Effect.catchAll(({ message }) =>
      Effect.logWarning(`A quota is checked against the last known usage. ${message}`)
    ),
    Effect.interruptible,
  );

  /** The read has a fiber of its own, since many requests wait for it and any of them may leave. */
  const latestRead = Effect.fnUntraced(
    function* (tally: Tally, tenant: string, now: number) {
      const { read } = tally;
      const isCurrent = read &&
        (read.fiber.unsafePoll() === null || Math.abs(now - read.startedAt) < FRESH_FOR);
      if (isCurrent) return read;
      const fiber = yield* Effect.forkIn(refresh(tally, tenant, dayOf(now)), scope);
      return tally.read = { fiber, startedAt: now };
    },
    starting.withPermits(1),
  );

  return {
    add: (tenant, now, tokens) => void (tallyOf(tenant, dayOf(now)).own += tokens),
    used: Effect.fnUntraced(function* (tenant) {
      const now = yield* Clock.currentTimeMillis;
      const tally = tallyOf(tenant, dayOf(now));
      const { fiber, startedAt } = yield* latestRead(tally, tenant, now);
      const wait = Math.min(startedAt + MAX_WAIT - now, MAX_WAIT);
      if (wait > 0 && fiber.unsafePoll() === null) yield* awaitWithin(fiber, wait);
      return tally.own + tally.others;
    }),
  };
});
