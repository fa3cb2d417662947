// A running response or approved call holds a lease in the store, to show that its process is
// alive. One timer renews all of a gateway's leases together, however many there are.
import { Clock, Context, Duration, Effect, Option, type Scope } from "effect";
import { makePoller } from "../../services/poller.ts";
import { type LeaseKind, RENEW_EVERY, type StoreService } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";

const CHECK_EVERY = "1 second";

export interface Lease {
  readonly kind: LeaseKind;
  readonly tenant: string;
  readonly id: string;
  /** Whether to renew it every second, because other processes act on it or wait for it. */
  readonly urgent?: boolean;
  /** Runs if the response has been cancelled, deleted or taken for dead. */
  readonly onRevoked?: Effect.Effect<void>;
}

/** Renews a lease until the scope closes. */
export type HoldLease = (lease: Lease) => Effect.Effect<void, never, Scope.Scope>;

export class Leases extends Context.Tag("sluice/Leases")<Leases, HoldLease>() {}

export const makeLeases = Effect.fnUntraced(function* (
  store: StoreService,
): Effect.fn.Return<HoldLease, never, Scope.Scope> {
  /** When each lease was last renewed. */
  const held = new Map<Lease, number>();

  const renewDue = Effect.fnUntraced(function* (kind: LeaseKind) {
    const now = yield* Clock.currentTimeMillis;
    const due = [...held].flatMap(([lease, renewedAt]) =>
      lease.kind === kind && (lease.urgent || now - renewedAt >= Duration.toMillis(RENEW_EVERY))
        ? [lease]
        : []
    );
    if (due.length === 0) return;
    const ids = due.map(({ id }) => id);
    const running = new Set(store.renewAll ? yield* store.renewAll(kind, ids) : []);
    const others = due.filter(({ id }) => !running.has(id));
    yield* Effect.forEach(others, (lease) => renewOne(store, lease), { concurrency: "unbounded" });
    for (const lease of due) if (held.has(lease)) held.set(lease, now);
  });

  const startPolling = yield* makePoller({
    every: CHECK_EVERY,
    isNeeded: () => held.size > 0,
    poll: Effect.forEach(
      ["responses", "approvals"] as const,
      // One query that hangs must not cost every response its lease.
      (kind) => Effect.ignore(Effect.timeout(renewDue(kind), RENEW_EVERY)),
    ),
  });
  return (lease) =>
    Effect.acquireRelease(
      Effect.map(Clock.currentTimeMillis, (now) => {
        held.set(lease, now);
        startPolling();
      }),
      () => Effect.sync(() => held.delete(lease)),
    );
});

const renewOne = (store: StoreService, { kind, tenant, id, onRevoked = Effect.void }: Lease) =>
  Effect.ignore(Effect.flatMap(
    store.forTenant(tenant)[kind].renew(id),
    (state: unknown) => state === "Running" ? Effect.void : onRevoked,
  ));

/** The gateway's leases. For a stage that runs outside a gateway, each has a timer of its own. */
export const leasesInUse: Effect.Effect<HoldLease, never, Store> = Effect.zipWith(
  Effect.serviceOption(Leases),
  Store,
  (shared, store) =>
    Option.getOrElse(
      shared,
      (): HoldLease => (lease) => Effect.flatMap(makeLeases(store), (hold) => hold(lease)),
    ),
);
