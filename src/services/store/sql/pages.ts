import { Effect } from "effect";
import type { Page, PageQuery } from "../../../domain/conversation/history.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { Link } from "./chains.ts";
import type { Partition, Queries, Query } from "./database.ts";
import { readItems } from "./items.ts";

/** The items that `links` list, as a client sees them. */
export const readLinked = Effect.fnUntraced(function* (
  db: Partition,
  links: ReadonlyArray<Link>,
): Queries<ReadonlyArray<JsonObject>> {
  const found = yield* db.sql<{ key: string; body: string }>`
    SELECT key, body FROM sluice_items
    WHERE tenant = ${db.tenant} AND key ${db.among(links.map(({ item_key }) => item_key))}`;
  const bodies = new Map(found.map(({ key, body }) => [key, body]));
  const rows = links.flatMap(({ item_id, item_key }) => {
    const body = bodies.get(item_key);
    return body === undefined ? [] : { item_id, body, memo: null };
  });
  return (yield* readItems(db, rows, "client")).map(({ item }) => item);
});

export const readPage = (
  db: Partition,
  links: ReadonlyArray<Link>,
  { limit, order, after }: PageQuery,
): Query<Page | "UnknownAfter"> => {
  const ordered = order === "asc" ? links : links.toReversed();
  // The last, so that paging ends even if a client gave two items one id.
  const start = ordered.findLastIndex(({ item_id }) => item_id === after) + 1;
  if (after !== undefined && start === 0) return Effect.succeed("UnknownAfter");
  return Effect.map(
    readLinked(db, ordered.slice(start, start + limit)),
    (items) => ({ items, hasMore: start + limit < ordered.length }),
  );
};
