// Clients that follow a background response wait here for its next events. A response that runs in
// this process says when it has stored some. One query asks about all the others together.
import { Deferred, Effect, FiberId, type Scope } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { makePoller } from "../../services/poller.ts";
import type { EventPage, Progress } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import { SMALL_READ } from "./read_room.ts";

const POLL_EVERY = "125 millis";

type ReadPage = Effect.Effect<EventPage | undefined, StoreError>;

/** The followers that wait at the same event of a response. They share one read. */
interface Waiting {
  readonly after: number;
  readonly woken: Deferred.Deferred<void>;
  readonly read: ReadPage;
  count: number;
}

interface Followers {
  /** Waits until a response may have events after a number, or has ended, and then reads a few. */
  readonly nextPage: (tenant: string, id: string, after: number) => ReadPage;
  /** Marks a response as running here. It must report the number of each event that it stores. */
  readonly runsHere: (id: string) => Effect.Effect<(last: number) => void, never, Scope.Scope>;
}

export const makeFollowers: Effect.Effect<Followers, never, Store | Scope.Scope> = Effect.gen(
  function* () {
    const store = yield* Store;
    /** The last stored event of each response that runs in this process. */
    const local = new Map<string, number>();
    /** By response, and then by tenant and event. */
    const waiting = new Map<string, Map<string, Waiting>>();
    let isClosed = false;

    const forget = (id: string, key: string) => {
      const groups = waiting.get(id);
      groups?.delete(key);
      if (groups?.size === 0) waiting.delete(id);
    };
    /** Wakes those who have something to read. If the progress is unknown, that is everyone. */
    const wake = (id: string, progress?: Progress) => {
      for (const [key, { after, woken }] of [...waiting.get(id) ?? []]) {
        if (progress?.running && progress.last <= after) continue;
        forget(id, key);
        Deferred.unsafeDone(woken, Effect.void);
      }
    };

    const elsewhere = () => [...waiting.keys()].filter((id) => !local.has(id));
    const startPolling = yield* makePoller({
      every: POLL_EVERY,
      isNeeded: () => elsewhere().length > 0,
      poll: Effect.gen(function* () {
        const ids = elsewhere();
        const found = store.progress &&
          (yield* Effect.orElseSucceed(store.progress(ids), () => undefined));
        for (const id of ids) wake(id, found?.get(id));
      }),
    });
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        isClosed = true;
        for (const id of [...waiting.keys()]) wake(id);
      })
    );

    const nextPage = Effect.fnUntraced(function* (tenant: string, id: string, after: number) {
      const read = Effect.suspend(() => store.forTenant(tenant).events.read(id, after, SMALL_READ));
      // A follower that leaves must not interrupt the read that the others wait for.
      const shared = Effect.uninterruptible(yield* Effect.cached(read));
      if (isClosed) return yield* Effect.delay(read, POLL_EVERY);
      if ((local.get(id) ?? -1) > after) return yield* read;

      const key = `${after} ${tenant}`;
      const groups = waiting.get(id) ?? new Map<string, Waiting>();
      const group = groups.get(key) ??
        { after, woken: Deferred.unsafeMake<void>(FiberId.none), read: shared, count: 0 };
      waiting.set(id, groups.set(key, group));
      group.count++;
      const leave = Effect.sync(() => {
        if (--group.count === 0 && waiting.get(id)?.get(key) === group) forget(id, key);
      });
      if (!local.has(id)) startPolling();
      yield* Effect.onInterrupt(group.woken, () => leave);
      return yield* group.read;
    });

    const runsHere = (id: string) =>
      Effect.acquireRelease(
        Effect.succeed((last: number) => {
          local.set(id, last);
          wake(id, { running: true, last });
        }),
        () =>
          Effect.sync(() => {
            local.delete(id);
            wake(id);
          }),
      );

    return { nextPage, runsHere };
  },
);
