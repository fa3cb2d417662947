// The attempts that run in this process, whose leases one fiber renews.
import { Array, Effect, type Scope } from "effect";
import type { RecordHolder } from "../../../domain/request_record.ts";
import { makePoller } from "../../../services/poller.ts";
import type { Attempt } from "./attempt.ts";

/** A repeat in another process takes a renewal as proof that the attempt is alive. */
const RENEW_EVERY = "1 second";
const MAX_RENEWAL_TIME = "5 seconds";

export interface RunningAttempts {
  /** Renews an attempt's lease until the scope closes, and then releases it. */
  readonly hold: (attempt: Attempt) => Effect.Effect<void, never, Scope.Scope>;
  /** Moves an attempt to this scope. It interrupts, if the one that held it has already closed. */
  readonly adopt: (attempt: Attempt) => Effect.Effect<void, never, Scope.Scope>;
  /** Releases an attempt before its scope closes. */
  readonly release: (attempt: Attempt) => Effect.Effect<void>;
  readonly has: (holder: RecordHolder) => boolean;
}

const idOf = ({ options }: Attempt) => options.holder.attempt;

export const makeRunningAttempts: Effect.Effect<RunningAttempts, never, Scope.Scope> = Effect.gen(
  function* () {
    const running = new Map<string, { readonly attempt: Attempt; readonly scope: Scope.Scope }>();

    /** It takes one query for all the attempts of a tenant. */
    const renew = (attempts: Array.NonEmptyArray<Attempt>) =>
      attempts[0].options.records.renew(attempts.map(({ options }) => options.holder)).pipe(
        Effect.map((watched) => watched.forEach((id) => running.get(id)?.attempt.onWatched?.())),
        // One query that hangs must not cost every attempt its lease.
        Effect.timeout(MAX_RENEWAL_TIME),
        Effect.ignore,
      );
    const renewAll = Effect.suspend(() => {
      const attempts = [...running.values()].map(({ attempt }) => attempt);
      // Quoted, because a tenant may be named `__proto__`.
      const byTenant = Array.groupBy(attempts, ({ options }) => JSON.stringify(options.tenant));
      return Effect.forEach(Object.values(byTenant), renew, { concurrency: "unbounded" });
    });
    const startRenewing = yield* makePoller({
      every: RENEW_EVERY,
      isNeeded: () => running.size > 0,
      poll: renewAll,
    });

    const release = (attempt: Attempt) =>
      Effect.suspend(() => {
        running.delete(idOf(attempt));
        return attempt.release;
      });
    const hold = (attempt: Attempt) =>
      Effect.scopeWith((scope) =>
        Effect.acquireRelease(
          Effect.sync(() => {
            running.set(idOf(attempt), { attempt, scope });
            startRenewing();
          }),
          () => running.get(idOf(attempt))?.scope === scope ? release(attempt) : Effect.void,
        )
      );
    return {
      hold,
      adopt: (attempt) =>
        Effect.suspend(() => running.has(idOf(attempt)) ? hold(attempt) : Effect.interrupt),
      release,
      has: ({ attempt }) => running.has(attempt),
    };
  },
);
