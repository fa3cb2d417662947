// Asks a server one question for all requests, and keeps its answer.
import { Clock, Duration, Effect, Either, Fiber, Option, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";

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
