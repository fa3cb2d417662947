// A list of items is a chain of links, each naming the one before it, and is known by its tail. A
// link's key is the hash of the whole list up to it, so lists that begin alike share that part:
// later turns, forks, and the history that a client sends again.
import { Effect } from "effect";
import type { History, HistoryItem } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { assignedId } from "../../../domain/responses/input.ts";
import { insertMissing, type Partition, type Queries, type Query } from "./database.ts";
import {
  type ItemRow,
  keyOf,
  packItem,
  putItems,
  type Reader,
  readItems,
  releaseItems,
} from "./items.ts";

export type Tail = string | null;

/** Where a chain ends, and how many items it has. */
export interface End {
  readonly tail: Tail;
  readonly length: number;
}

export const EMPTY: End = { tail: null, length: 0 };

/** The end of the chain with this tail, unless that has been freed. */
export const findEnd = ({ sql, tenant }: Partition, tail: Tail): Query<End | undefined> =>
  tail === null ? Effect.succeed(EMPTY) : Effect.map(
    sql<
      { place: number }
    >`SELECT place FROM sluice_links WHERE tenant = ${tenant} AND key = ${tail}`,
    ([row]) => row && { tail, length: row.place + 1 },
  );

/** Adds items to a chain. One with no usable id gets one that depends on its place alone. */
export const extend = Effect.fnUntraced(function* (
  db: Partition,
  end: End,
  items: ReadonlyArray<HistoryItem>,
  source: "input" | "output",
): Queries<End> {
  const { sql, tenant, among } = db;
  let { tail } = end;
  const added = items.map((given, i) => {
    const packed = packItem(given);
    const parent = tail;
    const { id } = given.item;
    const item_id = isPlainId(id) ? id : assignedId(given.item, keyOf(parent ?? "", packed.key));
    const key = tail = keyOf(parent ?? "", item_id, packed.key);
    return {
      packed,
      link: { key, parent, place: end.length + i, item_id, item_key: packed.key },
    };
  });
  const [known] = source === "output" ? [] : yield* sql<{ place: number | null }>`
    SELECT MAX(place) AS place FROM sluice_links
    WHERE tenant = ${tenant} AND key ${among(added.map(({ link }) => link.key))}`;
  const missing = added.filter(({ link }) => link.place > (known?.place ?? -1));
  yield* putItems(db, missing.map(({ packed }) => packed), source === "output");
  yield* insertMissing(db, "sluice_links", missing.map(({ link }) => link));
  return { tail, length: end.length + items.length };
});

/** The links of a chain from a place on, as the table `chain`. CROSS JOIN fixes SQLite's order. */
const walk = ({ sql, tenant }: Partition, tail: Tail, from: number) =>
  sql`
    WITH RECURSIVE chain (key, parent, place, item_id, item_key) AS (
      SELECT key, parent, place, item_id, item_key FROM sluice_links
      WHERE tenant = ${tenant} AND key = ${tail} AND place >= ${from}
      UNION ALL
      SELECT l.key, l.parent, l.place, l.item_id, l.item_key FROM chain CROSS JOIN sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = chain.parent AND chain.place > ${from})`;

/** The items of a chain from a place on, in two queries however many there are. */
export const readChain = (db: Partition, tail: Tail, reader: Reader, from = 0): Query<History> =>
  db.sql<ItemRow>`
    ${walk(db, tail, from)}
    SELECT chain.item_id, i.body, i.memo FROM chain CROSS JOIN sluice_items i
    WHERE i.tenant = ${db.tenant} AND i.key = chain.item_key ORDER BY chain.place`.pipe(
    Effect.flatMap((rows) => readItems(db, rows, reader)),
    Effect.map((items) => ({ key: tail ?? undefined, items })),
  );

export interface Link {
  readonly key: string;
  readonly item_id: string;
  readonly item_key: string;
}

export const readLinks = (db: Partition, tail: Tail, from = 0): Query<ReadonlyArray<Link>> =>
  db.sql<Link>`${walk(db, tail, from)} SELECT key, item_id, item_key FROM chain ORDER BY place`;

/** Adds items that are already stored to a chain. */
export const relink = (db: Partition, end: End, links: ReadonlyArray<Link>): Query<Tail> => {
  let { tail } = end;
  const rows = links.map(({ item_id, item_key }, i) => {
    const parent = tail;
    const key = tail = keyOf(parent ?? "", item_id, item_key);
    return { key, parent, place: end.length + i, item_id, item_key };
  });
  return Effect.as(insertMissing(db, "sluice_links", rows), tail);
};

/** Frees a chain from its tail back, as far as no response, conversation or other chain needs it. */
export const releaseChain = Effect.fnUntraced(function* (db: Partition, tail: Tail): Queries<void> {
  const { sql, tenant, among } = db;
  const isUnneeded = (freedChild: string) =>
    sql`
      NOT EXISTS (SELECT 1 FROM sluice_links c
        WHERE c.tenant = ${tenant} AND c.parent = l.key AND c.key <> ${sql.literal(freedChild)})
      AND NOT EXISTS (SELECT 1 FROM sluice_responses WHERE tenant = ${tenant} AND tail = l.key)
      AND NOT EXISTS (SELECT 1 FROM sluice_conversations WHERE tenant = ${tenant} AND tail = l.key)`;
  const freed = yield* sql<Link>`
    WITH RECURSIVE freed (key, parent, item_key) AS (
      SELECT key, parent, item_key FROM sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = ${tail} AND ${isUnneeded("''")}
      UNION ALL
      SELECT l.key, l.parent, l.item_key FROM freed CROSS JOIN sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = freed.parent AND ${isUnneeded("freed.key")})
    SELECT key, item_key FROM freed`;
  if (freed.length === 0) return;
  yield* sql`
    DELETE FROM sluice_links
    WHERE tenant = ${tenant} AND key ${among(freed.map(({ key }) => key))}`;
  yield* releaseItems(db, freed.map(({ item_key }) => item_key));
});
