import { Clock, type Duration, Effect, Metric, type Scope } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { limitsOf } from "../../domain/config/tenants.ts";
import { type GatewayError, RequestError, UnavailableError } from "../../domain/errors.ts";
import { Halt } from "../../domain/halt.ts";
import { runDetached } from "../fibers.ts";
import { metrics } from "../telemetry/metrics.ts";

/** How long a shutdown waits for the last events to reach their clients. */
const SHUTDOWN_GRACE = "2 seconds";

/** The responses that are running. */
export interface OpenResponses {
  /** Counts a response until the scope closes and gives its halt, or refuses it. */
  readonly admit: (tenant: string) => Effect.Effect<Halt, GatewayError, Scope.Scope>;
  readonly accepting: Effect.Effect<void, UnavailableError>;
  readonly drain: Effect.Effect<void>;
  readonly shutdown: Effect.Effect<void>;
}

const STOPPING = new UnavailableError({ code: "shutting_down", message: "Sluice is stopping." });

export const makeOpenResponses = (settings: Settings): Effect.Effect<OpenResponses> =>
  Effect.map(Effect.makeLatch(true), (noneOpen) => {
    const { limits } = settings;
    const open = new Set<Halt>();
    const openBy = new Map<string, number>();
    const takeToken = makeRateLimiter();
    let state: "serving" | "draining" | "stopped" = "serving";

    /** The rate comes last, so that a request refused for another reason does not use a turn. */
    const refusalOf = (tenant: string, now: number): GatewayError | undefined => {
      const { openResponses = Infinity, responsesPerMinute } = limitsOf(settings, tenant);
      if (state !== "serving") return STOPPING;
      if ((openBy.get(tenant) ?? 0) >= openResponses) {
        return overLimit(`${openResponses} open at once (tenantLimits: openResponses)`, 1000);
      }
      if (open.size >= limits.openResponses) return full(limits.openResponses);
      if (responsesPerMinute === undefined) return undefined;
      const wait = takeToken(tenant, responsesPerMinute, now);
      return wait > 0
        ? overLimit(`${responsesPerMinute} a minute (tenantLimits: responsesPerMinute)`, wait)
        : undefined;
    };

    const count = (tenant: string, change: 1 | -1) => {
      const total = (openBy.get(tenant) ?? 0) + change;
      if (total === 0) openBy.delete(tenant);
      else openBy.set(tenant, total);
      if (open.size === 0) noneOpen.unsafeOpen();
      else noneOpen.unsafeClose();
      return Metric.incrementBy(metrics.openResponses, change);
    };
    const enter = (tenant: string) =>
      Effect.flatMap(Clock.currentTimeMillis, (now) => {
        const refusal = refusalOf(tenant, now);
        if (refusal) return Effect.fail(refusal);
        const halt = new Halt();
        open.add(halt);
        return Effect.as(count(tenant, 1), halt);
      });
    const leave = (tenant: string) => (halt: Halt) =>
      Effect.suspend(() => {
        open.delete(halt);
        return count(tenant, -1);
      });
    const allEnded = (deadline: Duration.DurationInput) =>
      Effect.asVoid(Effect.timeoutOption(Effect.interruptible(noneOpen.await), deadline));

    return {
      admit: (tenant) =>
        Effect.acquireRelease(
          enter(tenant),
          leave(tenant),
        ),
      accepting: Effect.suspend(() => state === "serving" ? Effect.void : STOPPING),
      drain: Effect.gen(function* () {
        if (state === "serving") state = "draining";
        yield* Effect.logInfo(`Stopping once ${open.size} open response(s) have ended.`);
        yield* allEnded(limits.drain);
      }),
      shutdown: Effect.gen(function* () {
        if (state === "stopped") return;
        state = "stopped";
        yield* Effect.forEach([...open], (halt) => halt.stop(STOPPING), {
          discard: true,
        });
        yield* runDetached(allEnded(SHUTDOWN_GRACE));
      }),
    };
  });

const full = (limit: number) =>
  new UnavailableError({
    code: "overloaded",
    message: `Sluice has ${limit} responses open, its limit (limits.openResponses).`,
  });

const overLimit = (limit: string, waitMillis: number) => {
  const seconds = Math.ceil(waitMillis / 1000);
  return new RequestError({
    status: 429,
    code: "rate_limit_exceeded",
    message: `Your responses are limited to ${limit}. Please try again in ${seconds}s.`,
    retryAfter: String(seconds),
  });
};

const MINUTE = 60_000;

/** Takes one from a tenant's allowance and gives 0, or gives the milliseconds until it has one. */
export type RateLimiter = (tenant: string, perMinute: number, now: number) => number;

/** A token bucket for each tenant, which holds a minute's worth and refills evenly. */
export const makeRateLimiter = (): RateLimiter => {
  // In order of last use. A bucket left for a minute is full, and so need not be remembered.
  const buckets = new Map<string, { readonly spent: number; readonly at: number }>();
  return (tenant, perMinute, now) => {
    for (const [name, { at }] of buckets) {
      if (now - at < MINUTE) break;
      buckets.delete(name);
    }
    const { spent: before, at } = buckets.get(tenant) ?? { spent: 0, at: now };
    // A token is MINUTE units, which keeps the sums whole. The clock may have been set back.
    const spent = Math.max(before - Math.max(now - at, 0) * perMinute, 0);
    const short = spent + MINUTE - perMinute * MINUTE;
    buckets.delete(tenant);
    buckets.set(tenant, { spent: short > 0 ? spent : spent + MINUTE, at: now });
    return Math.max(short / perMinute, 0);
  };
};
