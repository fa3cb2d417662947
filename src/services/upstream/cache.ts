// How what is known of a server is kept. Time comes from Effect's Clock.
import { Clock, Duration, Effect, Either, Fiber, Option, type Scope } from "effect";
import { LRUCache } from "lru-cache";
import type { GatewayError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";
import { makeTenantCache, type TenantCache } from "../../domain/tenant_cache.ts";

// Clients choose the keys, such as the names of models, so their number and size are bounded.
const MAX_KEYS = 1000;
const MAX_KEY_LENGTH = 64;

const bounded = (key: string) => key.length < MAX_KEY_LENGTH ? key : digest(key);

interface BoundedMap<A> {
  readonly get: (key: string) => A | undefined;
  readonly set: (key: string, value: A) => void;
}

/** For what a server has said to Sluice's own requests, which holds for every tenant. */
export const makeBoundedMap = <A extends object | number>(): BoundedMap<A> => {
  const cache = new LRUCache<string, A>({ max: MAX_KEYS });
  return {
    get: (key) => cache.get(bounded(key)),
    set: (key, value) => void cache.set(bounded(key), value),
  };
};

/** For what a tenant's requests have shown, which holds for that tenant alone. */
export const makeTenantMap = <A>(): TenantCache<A> => {
  const cache = makeTenantCache<A>(MAX_KEYS);
  return {
    get: (tenant, key) => cache.get(tenant, bounded(key)),
    set: (tenant, key, value) => cache.set(tenant, bounded(key), value),
  };
};

/**
 * Something learnt of a server, which may be restarted with other limits. The cache's own TTL would
 * not do, since the fields of one entry expire at different times.
 */
export interface Expiring<A> {
  readonly value: A;
  readonly expiresAt: number;
}

export const expiring = <A>(value: A, ttl: Duration.DurationInput, now: number): Expiring<A> => ({
  value,
  expiresAt: now + Duration.toMillis(ttl),
});

export const unexpired = <A>(entry: Expiring<A> | undefined, now: number): A | undefined =>
  entry && now < entry.expiresAt ? entry.value : undefined;

/** How long a probe's answer is used before it is refreshed in the background. */
const REFRESH_MILLIS = Duration.toMillis("10 minutes");

/** How soon to ask a server that was down, or that did not know yet. */
export const RETRY_MILLIS = Duration.toMillis("5 seconds");

/** The longest that one probe holds up requests. */
const MAX_WAIT_MILLIS = Duration.toMillis("2 seconds");

/**
 * Gives a server's last answer to one request, if it has ever answered. With `maxAge`, in
 * milliseconds, it waits for a new answer in place of one that old.
 */
export type CachedProbe<A> = (maxAge?: number) => Effect.Effect<A | undefined>;

type ProbeResult = "answered" | "refused" | "failed";

/**
 * Concurrent callers share one run of `probe`. It runs in the service's scope, so that it outlives
 * a client that leaves.
 */
export const makeCachedProbe = Effect.fnUntraced(function* <A>(
  probe: Effect.Effect<A, GatewayError>,
): Effect.fn.Return<CachedProbe<A>, never, Scope.Scope> {
  const scope = yield* Effect.scope;
  const lock = yield* Effect.makeSemaphore(1);
  let answer: A | undefined;
  let last = { at: -Infinity, result: "failed" as ProbeResult, wasSlow: false };
  let running: { readonly fiber: Fiber.Fiber<void>; readonly since: number } | undefined;

  const refresh = Effect.fnUntraced(function* (since: number) {
    const outcome = yield* Effect.either(probe);
    if (Either.isRight(outcome)) answer = outcome.right;
    const result = Either.isRight(outcome) ? "answered" : resultOf(outcome.left);
    const at = yield* Clock.currentTimeMillis;
    last = { at, result, wasSlow: at - since >= MAX_WAIT_MILLIS };
  });

  const isFresh = (now: number, maxAge = REFRESH_MILLIS) =>
    now - last.at <
      { answered: maxAge, refused: REFRESH_MILLIS, failed: RETRY_MILLIS }[last.result];

  const startIfStale = Effect.fnUntraced(
    function* (now: number, maxAge?: number) {
      if (running && Option.isNone(yield* Fiber.poll(running.fiber))) return running;
      running = isFresh(now, maxAge)
        ? undefined
        : { fiber: yield* Effect.forkIn(Effect.interruptible(refresh(now)), scope), since: now };
      return running;
    },
    Effect.uninterruptible,
    lock.withPermits(1),
  );

  return Effect.fnUntraced(function* (maxAge) {
    const now = yield* Clock.currentTimeMillis;
    if (running === undefined && isFresh(now, maxAge)) return answer;
    const shouldWait = !last.wasSlow && (answer === undefined || maxAge !== undefined);
    const run = yield* startIfStale(now, maxAge);
    if (run && shouldWait) {
      yield* Effect.timeoutOption(Fiber.await(run.fiber), run.since + MAX_WAIT_MILLIS - now);
    }
    return answer;
  });
});

/** A server that lacks the route, or keeps it from this key, will say so next time too. */
const resultOf = (error: GatewayError): ProbeResult =>
  error._tag === "UpstreamError" && error.status < 500 && error.status !== 429
    ? "refused"
    : "failed";
