import { Clock, Duration, Effect, Fiber, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";

/** Clients choose the keys, such as the names of models, so what is remembered must be bounded. */
const MAX_KEYS = 1000;

/** Nor may a key be large. */
const keyOf = (name: string) => name.length < 64 ? name : digest(name);

export interface BoundedMap<A> {
  readonly get: (name: string) => A | undefined;
  readonly set: (name: string, value: A) => void;
}

/** A map that forgets the key written to longest ago. */
export const makeBoundedMap = <A>(): BoundedMap<A> => {
  const values = new Map<string, A>();
  return {
    get: (name) => values.get(keyOf(name)),
    set: (name, value) => {
      const key = keyOf(name);
      values.delete(key);
      values.set(key, value);
      const [oldest = ""] = values.keys();
      if (values.size > MAX_KEYS) values.delete(oldest);
    },
  };
};

/** Something learnt of a server, which can be restarted with other limits. */
export interface Expiring<A> {
  readonly value: A;
  readonly until: number;
}

export const lasting = <A>(value: A, span: Duration.DurationInput, now: number): Expiring<A> => ({
  value,
  until: now + Duration.toMillis(span),
});

export const unexpired = <A>(fact: Expiring<A> | undefined, now: number): A | undefined =>
  fact && now < fact.until ? fact.value : undefined;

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
