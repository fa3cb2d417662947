// Reads items by their keys, so that a large history can be read a little at a time.
import type { SqlError } from "@effect/sql/SqlError";
import { Effect } from "effect";
import { LRUCache } from "lru-cache";
import type { HistoryItem } from "../../../domain/conversation/history.ts";
import { outlineOf } from "../../../domain/conversation/outline.ts";
import { sizeOfValue } from "../../../domain/json.ts";
import type { ItemPart } from "../contract.ts";
import type { QueryGen, TenantDatabase } from "./database.ts";
import { decodeItems, type ItemRow } from "./items.ts";

/** An outline takes about 2 KiB. */
const CACHE_SIZE = 32 * 2 ** 20;

type ItemsByKey = ReadonlyMap<string, HistoryItem>;

export type ItemLoader = (
  db: TenantDatabase,
  keys: ReadonlyArray<string>,
  part: ItemPart,
) => Effect.Effect<ItemsByKey, SqlError>;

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

/** A key is the hash of its item, so a cached outline is never out of date. */
export const makeItemLoader = (): ItemLoader => {
  const outlines = new LRUCache<string, HistoryItem>({
    maxSize: CACHE_SIZE,
    sizeCalculation: sizeOfValue,
  });
  return Effect.fnUntraced(function* (db, keys, part) {
    if (part !== "outline") return yield* selectByKey(db, keys, part === "whole" ? "model" : part);
    const found = new Map<string, HistoryItem>();
    for (const key of keys) {
      const cached = outlines.get(key + db.tenant);
      if (cached) found.set(key, cached);
    }
    const missing = keys.filter((key) => !found.has(key));
    for (const [key, whole] of yield* selectByKey(db, missing, "model")) {
      const outline = outlineOf(whole);
      outlines.set(key + db.tenant, outline);
      found.set(key, outline);
    }
    return found;
  });
};
