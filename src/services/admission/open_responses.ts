import { Clock, type Duration, Effect, Metric, type Scope } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { limitsOf } from "../../domain/config/tenants.ts";
import { type GatewayError, RequestError, UnavailableError } from "../../domain/errors.ts";
import { Halt } from "../../domain/halt.ts";
import { runDetached } from "../fibers/run_apart.ts";
import { metrics } from "../telemetry/metrics.ts";
import { makeRateLimiter } from "./rate_limit.ts";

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
