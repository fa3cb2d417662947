// Reads a part of a chain for a client, at a cost that follows the part and not the chain.
import { Effect } from "effect";
import type { Page, PageQuery } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import type { JsonObject } from "../../../domain/json.ts";
import * as chains from "./chains.ts";
import type { ChainKey } from "./chains.ts";
import type { Query, QueryGen, TenantDatabase } from "./database.ts";
import { findById, pathTo } from "./skips.ts";

/** A page of a chain, or of its first `length` items. */
export const readPage = Effect.fnUntraced(function* (
  db: TenantDatabase,
  tail: ChainKey,
  { limit, order, after }: PageQuery,
  length?: number,
): QueryGen<Page | "UnknownAfter"> {
  const end = length ?? (yield* chains.find(db, tail))?.length ?? 0;
  const found = isPlainId(after) ? yield* findById(db, tail, after) : [];
  // Take the last match in the page's order, so that paging ends even if two items have one id.
  const cursor = found.filter(({ place }) => place < end).at(order === "asc" ? -1 : 0)?.place;
  if (after !== undefined && cursor === undefined) return "UnknownAfter";

  if (order === "asc") {
    const from = (cursor ?? -1) + 1;
    const to = Math.min(from + limit, end);
    return { items: yield* readRange(db, tail, from, to), hasMore: to < end };
  }
  const to = cursor ?? end;
  const from = Math.max(to - limit, 0);
  return { items: (yield* readRange(db, tail, from, to)).toReversed(), hasMore: from > 0 };
});

/** The first item of a chain that has an id. */
export const readItem = Effect.fnUntraced(function* (
  db: TenantDatabase,
  tail: ChainKey,
  itemId: string,
): QueryGen<JsonObject | undefined> {
  const [node] = isPlainId(itemId) ? yield* findById(db, tail, itemId) : [];
  return node && (yield* readItems(db, node.key, node.place))[0];
});

/** The items from place `from` up to, but not including, place `to`. */
const readRange = Effect.fnUntraced(
  function* (db: TenantDatabase, tail: ChainKey, from: number, to: number) {
    const [last] = from < to ? yield* pathTo(db, tail, to - 1) : [];
    return last ? yield* readItems(db, last.key, from) : [];
  },
);

const readItems = (db: TenantDatabase, last: string, from: number): Query<Array<JsonObject>> =>
  Effect.map(chains.read(db, last, "client", from), ({ items }) => items.map(({ item }) => item));
