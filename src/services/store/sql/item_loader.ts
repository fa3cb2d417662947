// Reads items by their keys, so that a large history can be read a little at a time.
import { Effect } from "effect";
import type { HistoryItem } from "../../../domain/conversation/history.ts";
import { outlineOf } from "../../../domain/conversation/outline.ts";
import { HistoryCache } from "../../history_cache.ts";
import type { ItemPart } from "../contract.ts";
import type { QueryGen, TenantDatabase } from "./database.ts";
import { decodeItems, type ItemRow } from "./items.ts";

type ItemsByKey = ReadonlyMap<string, HistoryItem>;

/** The columns that each reader needs. For a call, the model reads only the memo. */
const COLUMNS = { model: "body, memo", memo: "'{}' AS body, memo", client: "body, NULL AS memo" };

/** Each item has its key in the place of an id. */
export const selectByKey = Effect.fnUntraced(function* (
  db: TenantDatabase,
  keys: ReadonlyArray<string>,
  view: keyof typeof COLUMNS,
): QueryGen<ItemsByKey> {
  const { sql, tenant, inList } = db;
  const rows = keys.length === 0 ? [] : yield* sql<ItemRow>`
    SELECT key AS item_id, ${sql.literal(COLUMNS[view])}
    FROM sluice_items WHERE tenant = ${tenant} AND key ${inList(keys)}`;
  const items = yield* decodeItems(db, rows, view === "client" ? view : "model");
  return new Map(items.map((found) => [String(found.item.id), found]));
});

/** A key is the hash of its item, so a cached item is never out of date. */
export const loadItems = Effect.fnUntraced(function* (
  db: TenantDatabase,
  keys: ReadonlyArray<string>,
  part: ItemPart,
): QueryGen<ItemsByKey> {
  const { items: cache } = yield* HistoryCache;
  const found = new Map<string, HistoryItem>();
  for (const key of keys) {
    const cached = cache.get(db.tenant, key + part);
    if (cached) found.set(key, cached);
  }
  const missing = keys.filter((key) => !found.has(key));
  for (const [key, read] of yield* selectByKey(db, missing, part === "memo" ? part : "model")) {
    const item = part === "outline" ? outlineOf(read) : read;
    cache.set(db.tenant, key + part, item);
    found.set(key, item);
  }
  return found;
});
