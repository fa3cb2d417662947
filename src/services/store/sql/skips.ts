// A chain's nodes point only backwards, and many chains share each node, so no index can say which
// node is at a given place of a given chain. Each node therefore also has a `skip`, as in a skip
// list: the node at its own place with the lowest bit cleared. Node 12 skips to 8, and 8 to 0. A
// walk from the tail to any place then takes O(log² n) steps.
import type { Fragment } from "@effect/sql/Statement";
import { Effect } from "effect";
import { insertOrIgnore, type Query, type QueryGen, type TenantDatabase } from "./database.ts";

interface Visited {
  readonly key: string;
  readonly place: number;
  readonly item_id: string;
}

/**
 * The nodes on a walk back from `tail`. `target` is SQL for the next place to visit before the node
 * `l`, or NULL to stop. A node with no `skip` is left by its parent.
 */
const walk = (
  { sql, tenant }: TenantDatabase,
  tail: string | null,
  target: Fragment,
): Query<ReadonlyArray<Visited>> =>
  sql<Visited>`
    WITH RECURSIVE walk (key, parent, skip, place, item_id, target) AS (
      SELECT l.key, l.parent, l.skip, l.place, l.item_id, ${target} FROM sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = ${tail}
      UNION ALL
      SELECT l.key, l.parent, l.skip, l.place, l.item_id, ${target}
      FROM walk CROSS JOIN sluice_links l
      WHERE walk.target < walk.place AND l.tenant = ${tenant} AND l.key = CASE
        WHEN (walk.place & (walk.place - 1)) >= walk.target THEN COALESCE(walk.skip, walk.parent)
        ELSE walk.parent END)
    SELECT key, place, item_id FROM walk ORDER BY place`;

/** The nodes on the way from a chain's tail to a place. The one at that place comes first. */
export const pathTo = (
  db: TenantDatabase,
  tail: string | null,
  place: number,
): Query<ReadonlyArray<Visited>> => walk(db, tail, db.sql`CAST(${place} AS INTEGER)`);

/** The nodes of a chain that have an item id, in order. It visits each place where any chain has it. */
export const findById = (
  db: TenantDatabase,
  tail: string | null,
  itemId: string,
): Query<ReadonlyArray<Visited>> => {
  const earlierPlace = db.sql`(
    SELECT c.place FROM sluice_links c
    WHERE c.item_id = ${itemId} AND c.tenant = ${db.tenant} AND c.place < l.place
    ORDER BY c.place DESC LIMIT 1)`;
  return Effect.map(
    walk(db, tail, earlierPlace),
    (nodes) => nodes.filter(({ item_id }) => item_id === itemId),
  );
};

interface NewNode extends Visited {
  readonly parent: string | null;
  readonly item_key: string;
}

/** An odd place would skip to its parent, so it needs no skip. */
const skipPlaceOf = ({ place }: NewNode): number | undefined =>
  place > 0 && place % 2 === 0 ? place & (place - 1) : undefined;

/** Stores consecutive nodes of one chain, with their skips. */
export const insertNodes = Effect.fnUntraced(function* (
  db: TenantDatabase,
  nodes: ReadonlyArray<NewNode>,
): QueryGen<void> {
  const [first] = nodes;
  if (first === undefined) return;
  const lowest = nodes.reduce((min, node) => Math.min(min, skipPlaceOf(node) ?? min), first.place);
  // The path to the lowest of the earlier places passes through all the others.
  const earlier = first.parent === null ? [] : yield* pathTo(db, first.parent, lowest);
  const keys = new Map<number | undefined, string>(
    [...earlier, ...nodes].map(({ place, key }) => [place, key]),
  );
  const rows = nodes.map((node) => ({ ...node, skip: keys.get(skipPlaceOf(node)) ?? null }));
  yield* insertOrIgnore(db, "sluice_links", rows);
});
