// A limit on concurrent work, of which each tenant may take only a part.
import { Effect } from "effect";
import { LRUCache } from "lru-cache";
import { currentAccount } from "./in_flight.ts";

/** The tenants whose queues are remembered. */
const MAX_TENANTS = 1000;

export type WithPermit = <A, E>(work: Effect.Effect<A, E>) => Effect.Effect<A, E>;

/** Work waits in its tenant's queue first, so one tenant cannot fill the queue that all share. */
export const makeTenantPermits = (total: number, perTenant: number): WithPermit => {
  const shared = Effect.unsafeMakeSemaphore(total);
  const tenantQueues = new LRUCache<string, Effect.Semaphore>({
    max: MAX_TENANTS,
    memoMethod: () => Effect.unsafeMakeSemaphore(perTenant),
  });
  return (work) =>
    Effect.flatMap(
      currentAccount,
      ({ tenant }) => work.pipe(shared.withPermits(1), tenantQueues.memo(tenant).withPermits(1)),
    );
};
