// Reads a part of a chain for a client, at a cost that follows the part and not the chain.
import { Effect } from "effect";
import { inBatches } from "../../../domain/batches.ts";
import type { Page, PageQuery } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import type { JsonObject } from "../../../domain/json.ts";
import * as chains from "./chains.ts";
import type { ChainKey, Nodes } from "./chains.ts";
import type { QueryGen, TenantDatabase } from "./database.ts";
import { selectByKey } from "./item_loader.ts";
import { sizeWithMedia } from "./items.ts";
import { findById, pathTo } from "./skips.ts";

/** A page ends early at this many bytes, but always has one item. */
const PAGE_SIZE = 16 * 2 ** 20;

/** A page of a chain, or of its first `length` items. */
export const readPage = Effect.fnUntraced(function* (
  db: TenantDatabase,
  tail: ChainKey,
  { limit, order, after, maxSize = Infinity }: PageQuery,
  length?: number,
): QueryGen<Page | "UnknownAfter"> {
  const end = length ?? (yield* chains.find(db, tail))?.length ?? 0;
  const found = isPlainId(after) ? yield* findById(db, tail, after) : [];
  // Take the last match in the page's order, so that paging ends even if two items have one id.
  const cursor = found.filter(({ place }) => place < end).at(order === "asc" ? -1 : 0)?.place;
  if (after !== undefined && cursor === undefined) return "UnknownAfter";

  const [from, to] = order === "asc" ? [(cursor ?? -1) + 1, end] : [0, cursor ?? end];
  const nodes = order === "asc"
    ? yield* readRange(db, tail, from, Math.min(from + limit, to))
    : (yield* readRange(db, tail, Math.max(to - limit, from), to)).toReversed();
  const { fitting, size } = yield* withinPageSize(db, nodes);
  if (size > maxSize) return { items: [], hasMore: true, size };
  const items = yield* readItems(db, fitting);
  return { items, hasMore: items.length < to - from };
});

/** The first item of a chain that has an id. */
export const readItem = Effect.fnUntraced(function* (
  db: TenantDatabase,
  tail: ChainKey,
  itemId: string,
): QueryGen<JsonObject | undefined> {
  const [node] = isPlainId(itemId) ? yield* findById(db, tail, itemId) : [];
  return node && (yield* chains.read(db, node.key, "client", node.place)).items[0]?.item;
});

/** The nodes from place `from` up to, but not including, place `to`. */
const readRange = Effect.fnUntraced(
  function* (db: TenantDatabase, tail: ChainKey, from: number, to: number): QueryGen<Nodes> {
    const [last] = from < to ? yield* pathTo(db, tail, to - 1) : [];
    return last ? yield* chains.readNodes(db, last.key, from) : [];
  },
);

const keysOf = (nodes: Nodes) => nodes.map(({ item_key }) => item_key);

/** The first nodes whose items fit in a page with their files, and the bytes that they take. */
const withinPageSize = Effect.fnUntraced(
  function* (db: TenantDatabase, nodes: Nodes): QueryGen<{ fitting: Nodes; size: number }> {
    const { sql, tenant, inList } = db;
    const rows = yield* sql<{ key: string; size: number | string }>`
      SELECT key, ${sizeWithMedia(db)} AS size
      FROM sluice_items i WHERE tenant = ${tenant} AND key ${inList(keysOf(nodes))}`;
    const sizes = new Map(rows.map(({ key, size }) => [key, Number(size)]));
    const sizeOf = ({ item_key }: Nodes[number]) => sizes.get(item_key) ?? 0;
    const [fitting = []] = inBatches(nodes, PAGE_SIZE, sizeOf);
    return { fitting, size: fitting.reduce((sum, node) => sum + sizeOf(node), 0) };
  },
);

const readItems = Effect.fnUntraced(
  function* (db: TenantDatabase, nodes: Nodes): QueryGen<ReadonlyArray<JsonObject>> {
    const found = yield* selectByKey(db, keysOf(nodes), "client");
    return nodes.map(({ item_id, item_key }) => ({ ...found.get(item_key)?.item, id: item_id }));
  },
);
