/** A cache in which each tenant sees only its own entries. */
export interface TenantCache<A> {
  readonly get: (tenant: string, key: string) => A | undefined;
  readonly set: (tenant: string, key: string, value: A) => void;
}

/**
 * Holds `max` entries in all. Past that, the tenant that has the most loses its least recently used
 * one. In a plain LRU cache, one tenant could push out everyone else's.
 */
export const makeTenantCache = <A>(max: number): TenantCache<A> => {
  const tenants = new Map<string, Map<string, A>>();
  let size = 0;

  const evict = () => {
    const [tenant, entries] = [...tenants].reduce((a, b) => b[1].size > a[1].size ? b : a);
    const [oldest = ""] = entries.keys();
    entries.delete(oldest);
    if (entries.size === 0) tenants.delete(tenant);
    size--;
  };

  const set: TenantCache<A>["set"] = (tenant, key, value) => {
    const entries = tenants.get(tenant) ?? new Map<string, A>();
    // A map keeps the order of insertion, so what is used goes in again.
    tenants.delete(tenant);
    if (!entries.delete(key)) size++;
    tenants.set(tenant, entries.set(key, value));
    if (size > max) evict();
  };

  return {
    set,
    get: (tenant, key) => {
      const value = tenants.get(tenant)?.get(key);
      if (value !== undefined) set(tenant, key, value);
      return value;
    },
  };
};
