// Finds out what a request is: a new one, a retry that goes on from an earlier attempt, or a repeat
// that joins a response. An earlier attempt that cannot be joined is waited for.
import { randomUUID } from "node:crypto";
import { Effect, Fiber, Schedule, type Scope } from "effect";
import type { GatewayError, StoreError } from "../../../domain/errors.ts";
import type { RequestProgress, RequestRecord } from "../../../domain/request_record.ts";
import type { RequestRecords } from "../../../services/store/contract.ts";
import { Attempt } from "./attempt.ts";
import { KEY_REUSED, type RequestIdentity } from "./identity.ts";
import type { RunningAttempts } from "./running_attempts.ts";

/** The earlier attempt may be in another process, so the store is asked how it stands. */
export const POLL_EVERY = "100 millis";

/** Most waits are short, and many long ones must not keep the store busy. */
const BACK_OFF = Schedule.union(
  Schedule.exponential(POLL_EVERY, 1.2),
  Schedule.spaced("1 second"),
);

/** How often a request that is waiting runs `whileWaiting`. */
const KEEPALIVE = Schedule.spaced("2 seconds");

interface ClaimOptions<Joined> {
  readonly tenant: string;
  readonly records: RequestRecords;
  readonly identity: RequestIdentity;
  readonly running: RunningAttempts;
  /** Fails if the request is to stop waiting. */
  readonly accepting: Effect.Effect<void, GatewayError>;
  readonly whileWaiting: Effect.Effect<void> | undefined;
  /** Joins an earlier attempt that is alive or has reached its end, if that can be done yet. */
  readonly join?: (record: RequestRecord) => Effect.Effect<Joined | undefined, GatewayError>;
  /** Whether the client must know of an attempt that did not reach its end, and so means another. */
  readonly isKnown: (record: RequestRecord) => Effect.Effect<boolean, GatewayError>;
}

/** An attempt that this gives is held until the scope closes. */
export const claim = Effect.fnUntraced(function* <Joined = never>(
  options: ClaimOptions<Joined>,
): Effect.fn.Return<Attempt | Joined, GatewayError, Scope.Scope> {
  const { tenant, records, identity, running, accepting, whileWaiting, join, isKnown } = options;
  const { hasKey, mayBeRepeat, lookup, bodyDigest, keepFor } = identity;
  const attempt = randomUUID();
  const holdIf = Effect.fnUntraced(
    function* (
      isClaimed: Effect.Effect<boolean, StoreError>,
      id: string,
      earlier?: RequestProgress,
    ) {
      if (!(yield* isClaimed)) return undefined;
      const held = new Attempt({ tenant, records, holder: { id, attempt }, hasKey, earlier });
      return yield* Effect.as(running.hold(held), held);
    },
    (effect) => Effect.uninterruptible(effect),
  );

  const find = Effect.gen(function* () {
    if (hasKey) return yield* records.watch(lookup);
    let found = yield* records.find(lookup, identity.repeats);
    for (const other of identity.otherLookups) {
      found ??= yield* records.find(other, identity.repeats);
    }
    return found && !mayBeRepeat && (yield* isKnown(found)) ? undefined : found;
  });

  /** The record at the last poll. A request stays its repeat, even if it then reaches its end. */
  let last: RequestRecord | undefined;
  const poll = Effect.gen(function* () {
    yield* accepting;
    const before = last;
    const record = last = (before && (yield* records.watch(before.id))) ?? (yield* find);
    if (record === undefined) {
      // Requests with one key compete for one id, and those with no key may run side by side.
      const id = hasKey ? lookup : attempt;
      const created = { id, attempt, lookup, bodyDigest, keepFor, supersedes: !mayBeRepeat };
      return yield* holdIf(records.create(created), id);
    }
    if (record.bodyDigest !== bodyDigest) return yield* KEY_REUSED;

    // A lease outlasts a process that has died, so only its renewal shows that one is alive.
    const isAlive = record.aliveUntil !== undefined && (running.has(record) ||
      (before?.attempt === record.attempt && before.aliveUntil !== record.aliveUntil));
    const joined = join && (isAlive || record.progress === "Ended") && (yield* join(record));
    if (joined) return joined;
    if (record.aliveUntil !== undefined || (join && record.progress === "Ended")) return undefined;
    return yield* holdIf(records.takeOver(record, attempt), record.id, record.progress);
  });

  const claimed = yield* poll;
  if (claimed) return claimed;
  const keepalive = yield* Effect.fork(Effect.schedule(whileWaiting ?? Effect.void, KEEPALIVE));
  return yield* Effect.ensuring(pollUntil(poll), Fiber.interrupt(keepalive));
});

/** Polls until there is something to give. */
export const pollUntil = <A, E, R>(
  poll: Effect.Effect<A | undefined, E, R>,
): Effect.Effect<A, E, R> =>
  Effect.repeat(poll, {
    schedule: Schedule.passthrough<unknown, A | undefined, never>(BACK_OFF),
    until: (result) => result !== undefined,
  }) as Effect.Effect<A, E, R>;
