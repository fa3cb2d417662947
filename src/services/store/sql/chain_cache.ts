// Each turn lists the keys of all the items before it. Those lists are kept here and extended as
// their chains grow, so a turn reads none of the rows that earlier turns wrote. A chain's key is a
// hash of all its items, so no list is ever out of date. But a list may outlast its chain, so look
// one up only by the tail of a row that has just been read.
import type { HistoryItem } from "../../../domain/conversation/history.ts";
import { makeTenantCache } from "../../../domain/tenant_cache.ts";

/** Items that have only their id, key and sizes. Requests share them, so nothing may change them. */
type Items = ReadonlyArray<HistoryItem>;

/** One tenant's lists. */
export interface ChainCache {
  readonly get: (tail: string) => Items | undefined;
  readonly set: (tail: string, items: Items) => void;
  /** Replaces the list of a chain, if there is one, with that of a longer chain. */
  readonly extend: (tail: string, newTail: string, added: () => Items) => void;
}

/** Of all tenants together. Each takes a few hundred bytes. */
const MAX_CACHED_ITEMS = 40_000;

export const makeChainCaches = (): (tenant: string) => ChainCache => {
  const cache = makeTenantCache<Items>(MAX_CACHED_ITEMS, ({ length }) => length + 1, {
    // A longer list would push out too many others.
    maxEntrySize: MAX_CACHED_ITEMS / 4,
  });
  return (tenant) => ({
    get: (tail) => cache.get(tenant, tail),
    set: (tail, items) => cache.set(tenant, tail, items),
    extend: (tail, newTail, added) => {
      const items = cache.peek(tenant, tail);
      if (items === undefined) return;
      cache.remove(tenant, tail);
      cache.set(tenant, newTail, items.concat(added()));
    },
  });
};
