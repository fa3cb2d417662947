import { Clock, Duration, Effect, Fiber, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";

/** How long an answer serves before it is renewed in the background. */
const FRESH = Duration.toMillis("10 minutes");

/** How soon to ask a server that was down, or that did not know yet. */
export const SOON = Duration.toMillis("5 seconds");

/** The longest that one question holds up requests. */
const PATIENCE = Duration.toMillis("2 seconds");

/**
 * Gives a server's last answer to one question, if it has ever answered. With `maxAge`, in
 * milliseconds, it waits for a new answer in place of one that old.
 */
export type Inquiry<A> = (maxAge?: number) => Effect.Effect<A | undefined>;

/**
 * One request serves all who ask meanwhile. It runs in the service's scope, so that it outlives a
 * client that leaves.
 */
export const makeInquiry = <A>(
  ask: Effect.Effect<A, GatewayError>,
): Effect.Effect<Inquiry<A>, never, Scope.Scope> =>
  Effect.gen(function* () {
    const scope = yield* Effect.scope;
    const lock = yield* Effect.makeSemaphore(1);
    let answer: A | undefined;
    let last = { at: -Infinity, outcome: "failed" as Outcome, slow: false };
    let running: { readonly fiber: Fiber.Fiber<void>; readonly since: number } | undefined;

    const renew = Effect.fnUntraced(function* (since: number) {
      const outcome = yield* Effect.match(ask, {
        onFailure: outcomeOf,
        onSuccess: (value): Outcome => {
          answer = value;
          return "answered";
        },
      });
      const at = yield* Clock.currentTimeMillis;
      last = { at, outcome, slow: at - since >= PATIENCE };
    });

    const isFresh = (now: number, maxAge: number) =>
      now - last.at < { answered: maxAge, refused: FRESH, failed: SOON }[last.outcome];

    const startIfDue = Effect.fnUntraced(function* (now: number, maxAge: number) {
      if (running && (yield* Fiber.poll(running.fiber))._tag === "None") return running;
      if (isFresh(now, maxAge)) return running = undefined;
      const fiber = yield* Effect.forkIn(Effect.interruptible(renew(now)), scope);
      return running = { fiber, since: now };
    });

    return Effect.fnUntraced(function* (maxAge) {
      const now = yield* Clock.currentTimeMillis;
      if (running === undefined && isFresh(now, maxAge ?? FRESH)) return answer;
      const isAwaited = !last.slow && (answer === undefined || maxAge !== undefined);
      const request = yield* lock.withPermits(1)(
        Effect.uninterruptible(startIfDue(now, maxAge ?? FRESH)),
      );
      if (request && isAwaited) {
        yield* Effect.timeoutOption(Fiber.await(request.fiber), request.since + PATIENCE - now);
      }
      return answer;
    });
  });

type Outcome = "answered" | "refused" | "failed";

/** A server that lacks the endpoint, or keeps it from this key, will say so next time too. */
const outcomeOf = (error: GatewayError): Outcome =>
  error._tag === "UpstreamError" && error.status < 500 && error.status !== 429
    ? "refused"
    : "failed";
