// Counts what each tenant uses, and holds it to its quota.
import { Clock, Context, Effect, Layer, type Scope } from "effect";
import { RequestError } from "../../domain/errors.ts";
import {
  DAY_MILLIS,
  dayOf,
  quotaTokens,
  type UsageCounts,
  type UsageKey,
} from "../../domain/usage.ts";
import { Store } from "../store/store.ts";
import type { UsageTable } from "../store/usage_contract.ts";
import { inMemory, makeBatches, type UsageBatches } from "./batches.ts";
import { makeDailyTokens } from "./daily_tokens.ts";

export interface Counter extends Pick<UsageBatches, "read"> {
  /** Adds to today's counts. It touches only memory, so a step function may call it. */
  readonly add: (key: Omit<UsageKey, "day">, counts: UsageCounts) => void;
  /** Fails if the tenant has used its tokens for today. */
  readonly checkQuota: (
    tenant: string,
    tokensPerDay: number | undefined,
  ) => Effect.Effect<void, RequestError>;
}

/** Outside a gateway, as when a program composes the stages itself, nothing is counted. */
export class UsageCounter extends Context.Reference<UsageCounter>()("sluice/UsageCounter", {
  defaultValue: (): Counter => ({
    add: () => undefined,
    read: () => Effect.succeed([]),
    checkQuota: () => Effect.void,
  }),
}) {
  static readonly layer: Layer.Layer<never, never, Store> = Layer.scoped(
    UsageCounter,
    Effect.flatMap(Store, ({ usage }) => makeCounter(usage)),
  );
}

export const makeCounter = Effect.fnUntraced(function* (
  table: UsageTable | undefined,
): Effect.fn.Return<Counter, never, Scope.Scope> {
  const clock = yield* Effect.clock;
  const batches = table ? yield* makeBatches(table) : inMemory();
  const tokens = yield* makeDailyTokens(batches.read);
  return {
    add: (key, counts) => {
      const now = clock.unsafeCurrentTimeMillis();
      batches.add({ ...key, day: dayOf(now) }, counts);
      tokens.add(key.tenant, now, quotaTokens(counts));
    },
    read: batches.read,
    checkQuota: Effect.fnUntraced(function* (tenant, limit) {
      if (limit === undefined) return;
      // Read first, so that a refusal just before midnight does not ask for a whole day's wait.
      const now = yield* Clock.currentTimeMillis;
      const used = yield* tokens.used(tenant);
      if (used >= limit) return yield* overQuota(used, limit, now);
    }),
  };
});

/** The code is OpenAI's for a quota that is used up, which clients know not to retry. */
const overQuota = (used: number, limit: number, now: number) =>
  new RequestError({
    status: 429,
    code: "insufficient_quota",
    message: `You have used ${used} tokens today, and your quota is ${limit} ` +
      "(tenantLimits: tokensPerDay). It starts again at midnight UTC.",
    retryAfter: String(Math.ceil((DAY_MILLIS - now % DAY_MILLIS) / 1000)),
  });
