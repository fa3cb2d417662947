import { type Clock, type Duration, Effect, Scope } from "effect";
import { LRUCache } from "lru-cache";
import type { Settings } from "../../domain/config/schema.ts";
import { hasManyTenants, limitsOf } from "../../domain/config/tenants.ts";
import { type GatewayError, RequestError, UnavailableError } from "../../domain/errors.ts";
import { Halt } from "../../domain/halt.ts";
import { runDetached } from "../fibers.ts";
import { metrics } from "../telemetry/metrics.ts";

/** Limits the responses that are running, and ends them when the gateway stops. */
interface OpenResponses {
  /** Counts a response until the scope closes and returns its `Halt`, or refuses it. */
  readonly admit: (tenant: string) => Effect.Effect<Halt, GatewayError, Scope.Scope>;
  /** Fails once the gateway has begun to stop. */
  readonly accepting: Effect.Effect<void, UnavailableError>;
  /** Refuses new responses, and waits up to `limits.drain` for the open ones to end. */
  readonly drain: Effect.Effect<void>;
  /** Refuses new responses, and stops the open ones. */
  readonly shutdown: Effect.Effect<void>;
}

/** How long a shutdown waits for the last events to reach their clients. */
const SHUTDOWN_GRACE = "2 seconds";

const STOPPING = new UnavailableError({ code: "shutting_down", message: "Sluice is stopping." });

export const makeOpenResponses = Effect.fnUntraced(function* (
  latest: () => Settings,
): Effect.fn.Return<OpenResponses> {
  const open = new Set<Halt>();
  const openByTenant = new Map<string, number>();
  const noneOpen = yield* Effect.makeLatch(true);
  const clock = yield* Effect.clock;
  const takeToken = makeRateLimiter(clock);
  let state: "serving" | "draining" | "stopped" = "serving";

  /** The rate is checked last, so that a request refused for another reason uses no token. */
  const checkLimits = (tenant: string, now: number): GatewayError | undefined => {
    const settings = latest();
    const { limits } = settings;
    const { openResponses, responsesPerMinute } = limitsOf(settings, tenant);
    if (state !== "serving") return STOPPING;
    const own = openByTenant.get(tenant) ?? 0;
    if (openResponses !== undefined && own >= openResponses) {
      return rateLimited(`${openResponses} open at once (tenantLimits: openResponses)`, 1000);
    }
    if (open.size >= limits.openResponses) return overloaded(limits.openResponses);
    // As with memory, a tenant's other responses may not outnumber the places that stay free.
    const isOverShare = openResponses === undefined && own >= limits.openResponses - open.size;
    if (isOverShare && hasManyTenants(settings)) {
      return overShare(own, limits.openResponses);
    }
    if (responsesPerMinute === undefined) return undefined;
    const wait = takeToken(tenant, responsesPerMinute, now);
    return wait > 0
      ? rateLimited(`${responsesPerMinute} a minute (tenantLimits: responsesPerMinute)`, wait)
      : undefined;
  };

  const updateCounts = (tenant: string, change: 1 | -1) => {
    const count = (openByTenant.get(tenant) ?? 0) + change;
    if (count === 0) openByTenant.delete(tenant);
    else openByTenant.set(tenant, count);
    if (open.size === 0) noneOpen.unsafeOpen();
    else noneOpen.unsafeClose();
    metrics.openResponses.unsafeModify(change, []);
  };
  const admit: OpenResponses["admit"] = (tenant) =>
    Effect.uninterruptible(Effect.scopeWith((scope) => {
      const error = checkLimits(tenant, clock.unsafeCurrentTimeMillis());
      if (error) return Effect.fail(error);
      const halt = new Halt();
      open.add(halt);
      updateCounts(tenant, 1);
      const release = Effect.sync(() => {
        open.delete(halt);
        updateCounts(tenant, -1);
      });
      return Effect.as(Scope.addFinalizer(scope, release), halt);
    }));
  const awaitNoneOpen = (timeout: Duration.DurationInput) =>
    Effect.asVoid(Effect.timeoutOption(Effect.interruptible(noneOpen.await), timeout));

  return {
    admit,
    accepting: Effect.suspend(() => state === "serving" ? Effect.void : STOPPING),
    drain: Effect.gen(function* () {
      if (state === "serving") state = "draining";
      yield* Effect.logInfo(`Stopping once ${open.size} open response(s) have ended.`);
      yield* awaitNoneOpen(latest().limits.drain);
    }),
    shutdown: Effect.gen(function* () {
      if (state === "stopped") return;
      state = "stopped";
      yield* Effect.forEach([...open], (halt) => halt.stop(STOPPING), { discard: true });
      yield* runDetached(awaitNoneOpen(SHUTDOWN_GRACE));
    }),
  };
});

const overloaded = (limit: number) =>
  new UnavailableError({
    code: "overloaded",
    message: `Sluice has ${limit} responses open, its limit (limits.openResponses).`,
  });

const overShare = (own: number, limit: number) =>
  new UnavailableError({
    code: "overloaded",
    message: `You have ${own} responses open, which is your share of the ${limit} that Sluice ` +
      "runs at once (limits.openResponses).",
  });

const rateLimited = (limit: string, waitMillis: number) => {
  const seconds = Math.ceil(waitMillis / 1000);
  return new RequestError({
    status: 429,
    code: "rate_limit_exceeded",
    message: `Your responses are limited to ${limit}. Please try again in ${seconds}s.`,
    retryAfter: String(seconds),
  });
};

const MINUTE = 60_000;

/** Keeps a token bucket for each tenant, which holds a minute's tokens and refills evenly. */
const makeRateLimiter = (clock: Clock.Clock) => {
  // A bucket is full again after a minute without use, so it can be forgotten then.
  const buckets = new LRUCache<string, { readonly spent: number; readonly at: number }>({
    ttl: MINUTE,
    ttlAutopurge: true,
    ttlResolution: 0,
    perf: { now: () => clock.unsafeCurrentTimeMillis() },
  });
  // Takes one of a tenant's tokens and returns 0, or returns the milliseconds until there is one.
  return (tenant: string, perMinute: number, now: number) => {
    const bucket = buckets.get(tenant) ?? { spent: 0, at: now };
    // The system clock may have been set back.
    const elapsed = Math.max(now - bucket.at, 0);
    // One token counts as MINUTE units, so that a refill is always a whole number.
    const spent = Math.max(bucket.spent - elapsed * perMinute, 0);
    const deficit = spent + MINUTE - perMinute * MINUTE;
    buckets.set(tenant, { spent: deficit > 0 ? spent : spent + MINUTE, at: now });
    return Math.max(deficit / perMinute, 0);
  };
};
