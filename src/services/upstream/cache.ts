// How what is known of a server is kept. Time comes from Effect's Clock.
import { Duration } from "effect";
import { LRUCache } from "lru-cache";
import { digest } from "../../domain/ids.ts";
import { makeTenantCache, type TenantCache } from "../../domain/tenant_cache.ts";

// Clients choose the keys, such as the names of models, so their number and size are bounded.
const MAX_KEYS = 1000;
const MAX_KEY_LENGTH = 64;

const bounded = (key: string) => key.length < MAX_KEY_LENGTH ? key : digest(key);

interface BoundedMap<A> {
  readonly get: (key: string) => A | undefined;
  readonly set: (key: string, value: A) => void;
}

/** For what a server has said to Sluice's own requests, which holds for every tenant. */
export const makeBoundedMap = <A extends object | number>(): BoundedMap<A> => {
  const cache = new LRUCache<string, A>({ max: MAX_KEYS });
  return {
    get: (key) => cache.get(bounded(key)),
    set: (key, value) => void cache.set(bounded(key), value),
  };
};

/** For what a tenant's requests have shown, which holds for that tenant alone. */
export const makeTenantMap = <A>(): TenantCache<A> => {
  const cache = makeTenantCache<A>(MAX_KEYS);
  return {
    get: (tenant, key) => cache.get(tenant, bounded(key)),
    set: (tenant, key, value) => cache.set(tenant, bounded(key), value),
  };
};

/**
 * Something learnt of a server, which may be restarted with other limits. The cache's own TTL would
 * not do, since the fields of one entry expire at different times.
 */
export interface Expiring<A> {
  readonly value: A;
  readonly expiresAt: number;
}

export const expiring = <A>(value: A, ttl: Duration.DurationInput, now: number): Expiring<A> => ({
  value,
  expiresAt: now + Duration.toMillis(ttl),
});

export const unexpired = <A>(entry: Expiring<A> | undefined, now: number): A | undefined =>
  entry && now < entry.expiresAt ? entry.value : undefined;
