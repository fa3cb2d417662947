/** A cache in which each tenant sees only its own entries. */
export interface TenantCache<A> {
  readonly get: (tenant: string, key: string) => A | undefined;
  readonly set: (tenant: string, key: string, value: A) => void;
}

interface ListableCache<A> extends TenantCache<A> {
  /** Like `get`, but it does not count as a use. */
  readonly peek: (tenant: string, key: string) => A | undefined;
  readonly values: (tenant: string) => ReadonlyArray<A>;
  /** False if there was no such entry. */
  readonly remove: (tenant: string, key: string) => boolean;
}

interface Share<A> {
  readonly entries: Map<string, { readonly value: A; readonly size: number }>;
  size: number;
}

interface EntryLimits {
  /** A tenant that has more loses one. */
  readonly maxEntries?: number;
  /** A larger entry is not kept. */
  readonly maxEntrySize?: number;
}

/** A map keeps the order of insertion, so what is used goes in again. */
const moveToEnd = <A>(map: Map<string, A>, key: string, value: A) => {
  map.delete(key);
  map.set(key, value);
};

/**
 * Holds entries whose sizes add up to `max`. Past that, the tenant that has the most loses its least
 * recently used one. In a plain LRU cache, one tenant could push out everyone else's.
 */
export const makeTenantCache = <A>(
  max: number,
  sizeOf: (value: A) => number = () => 1,
  { maxEntries = Infinity, maxEntrySize = Infinity }: EntryLimits = {},
): ListableCache<A> => {
  const tenants = new Map<string, Share<A>>();
  let total = 0;

  const remove = (share: Share<A>, key: string) => {
    const size = share.entries.get(key)?.size ?? 0;
    share.entries.delete(key);
    share.size -= size;
    total -= size;
  };

  const largest = () => [...tenants].reduce((a, b) => b[1].size > a[1].size ? b : a);

  const evict = (tenant: string, share: Share<A>) => {
    const [oldest = ""] = share.entries.keys();
    remove(share, oldest);
    if (share.entries.size === 0) tenants.delete(tenant);
  };

  const put = (tenant: string, key: string, value: A) => {
    const size = sizeOf(value);
    if (size > maxEntrySize) return;
    const share: Share<A> = tenants.get(tenant) ?? { entries: new Map(), size: 0 };
    moveToEnd(tenants, tenant, share);
    remove(share, key);
    share.entries.set(key, { value, size });
    share.size += size;
    total += size;
    if (share.entries.size > maxEntries) evict(tenant, share);
    while (total > max) evict(...largest());
  };

  return {
    set: put,
    get: (tenant, key) => {
      const share = tenants.get(tenant);
      const entry = share?.entries.get(key);
      if (share === undefined || entry === undefined) return undefined;
      if (tenants.size > 1) moveToEnd(tenants, tenant, share);
      moveToEnd(share.entries, key, entry);
      return entry.value;
    },
    peek: (tenant, key) => tenants.get(tenant)?.entries.get(key)?.value,
    values: (tenant) =>
      Array.from(tenants.get(tenant)?.entries.values() ?? [], ({ value }) => value),
    remove: (tenant, key) => {
      const share = tenants.get(tenant);
      if (!share?.entries.has(key)) return false;
      remove(share, key);
      if (share.entries.size === 0) tenants.delete(tenant);
      return true;
    },
  };
};
