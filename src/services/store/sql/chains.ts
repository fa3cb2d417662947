// A list of items is stored as a hash chain, like commits in Git. Each node, a row of
// `sluice_links`, refers to one item and to the node before it. A node's key is a hash of the whole
// list up to it, so lists that start the same share those nodes: later turns, forks, and history
// that a client sends again.
import { Effect } from "effect";
import type { History, HistoryItem } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { assignedId } from "../../../domain/responses/input.ts";
import type { Query, QueryGen, TenantDatabase } from "./database.ts";
import {
  type Audience,
  contentOf,
  encodeItems,
  hashKey,
  putItems,
  releaseItems,
  selectItems,
  sizeWithMedia,
  storedKeys,
} from "./items.ts";
import { insertNodes } from "./skips.ts";

/** The key of a chain's last node, which identifies the chain. The empty chain has `null`. */
export type ChainKey = string | null;

export interface Chain {
  readonly tail: ChainKey;
  readonly length: number;
}

interface ChainNode {
  readonly key: string;
  readonly item_id: string;
  readonly item_key: string;
}

export type Nodes = ReadonlyArray<ChainNode>;

export const EMPTY: Chain = { tail: null, length: 0 };

/** The chain that ends at `tail`, unless it has been deleted. */
export const find = Effect.fnUntraced(
  function* ({ sql, tenant }: TenantDatabase, tail: ChainKey): QueryGen<Chain | undefined> {
    if (tail === null) return EMPTY;
    const [row] = yield* sql<
      { place: number }
    >`SELECT place FROM sluice_links WHERE tenant = ${tenant} AND key = ${tail}`;
    return row && { tail, length: row.place + 1 };
  },
);

/** The row of the node that would come next in a chain. */
const nextNode = ({ tail, length }: Chain, item_id: string, item_key: string) => ({
  key: hashKey(tail ?? "", item_id, item_key),
  parent: tail,
  place: length,
  item_id,
  item_key,
});

/** Appends items. One with no usable id gets a hash of its content and of what precedes it. */
export const append = Effect.fnUntraced(function* (
  db: TenantDatabase,
  chain: Chain,
  items: ReadonlyArray<HistoryItem>,
  source: "input" | "output",
): QueryGen<Chain> {
  const { sql, tenant, inList } = db;
  let longer = chain;
  // An outline stands for the whole item, for as long as that is stored.
  const whole = yield* storedKeys(db, items);
  const encodedItems = yield* encodeItems(items, ({ key }) => whole.has(key));
  const added = items.map((entry, at) => {
    const encoded = encodedItems[at];
    const key = encoded?.key ?? entry.partial?.key ?? "";
    const id = isPlainId(entry.item.id)
      ? entry.item.id
      : assignedId(entry.item, hashKey(longer.tail ?? "", key));
    const node = nextNode(longer, id, key);
    longer = { tail: node.key, length: node.place + 1 };
    return { entry, encoded, node };
  });
  // Input is often history that is sent again, so skip the part that is already stored.
  const [stored] = source === "output" ? [] : yield* sql<{ place: number | null }>`
    SELECT MAX(place) AS place FROM sluice_links
    WHERE tenant = ${tenant} AND key ${inList(added.map(({ node }) => node.key))}`;
  const missing = added.filter(({ node }) => node.place > (stored?.place ?? -1));
  yield* putItems(db, missing.flatMap(({ encoded }) => encoded ?? []), source === "output" ? 1 : 0);
  yield* insertNodes(db, missing.map(({ node }) => node));
  db.chainCache?.extend(
    chain.tail ?? "",
    longer.tail ?? "",
    () =>
      added.map(({ entry, encoded, node }) => ({
        item: { id: node.item_id },
        partial: encoded ? contentOf(encoded) : entry.partial,
      })),
  );
  return longer;
});

/** Appends items that are already stored, given their nodes in another chain. */
export const copyNodes = (db: TenantDatabase, chain: Chain, nodes: Nodes): Query<ChainKey> => {
  let { tail } = chain;
  const rows = nodes.map(({ item_id, item_key }, i) => {
    const node = nextNode({ tail, length: chain.length + i }, item_id, item_key);
    tail = node.key;
    return node;
  });
  return Effect.as(insertNodes(db, rows), tail);
};

/** Defines `chain` as the nodes from index `from` on. CROSS JOIN fixes SQLite's join order. */
const chainCte = ({ sql, tenant }: TenantDatabase, tail: ChainKey, from: number) =>
  sql`
    WITH RECURSIVE chain (key, parent, place, item_id, item_key) AS (
      SELECT key, parent, place, item_id, item_key FROM sluice_links
      WHERE tenant = ${tenant} AND key = ${tail} AND place >= ${from}
      UNION ALL
      SELECT l.key, l.parent, l.place, l.item_id, l.item_key FROM chain CROSS JOIN sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = chain.parent AND chain.place > ${from})`;

/** The items of a chain from index `from` on, in at most two queries however many there are. */
export const read = (
  db: TenantDatabase,
  tail: ChainKey,
  view: Audience | "keys",
  from = 0,
): Query<History> =>
  selectItems(db, view, (columns) =>
    db.sql`
      ${chainCte(db, tail, from)}
      SELECT chain.item_id, ${columns} FROM chain CROSS JOIN sluice_items i
      WHERE i.tenant = ${db.tenant} AND i.key = chain.item_key ORDER BY chain.place`).pipe(
      Effect.map((items) => ({ key: tail ?? undefined, items })),
    );

/** The history of a response or conversation, whose row must have been read in this transaction. */
export const readHistory = (db: TenantDatabase, tail: ChainKey, only?: "keys"): Query<History> => {
  if (only === undefined || tail === null) return read(db, tail, "model");
  const items = db.chainCache?.get(tail);
  return items
    ? Effect.succeed({ key: tail, items })
    : Effect.tap(read(db, tail, only), ({ items }) => db.chainCache?.set(tail, items));
};

/** The bytes that `read` loads for a client, at most. */
export const measure = (db: TenantDatabase, tail: ChainKey, from: number): Query<number> =>
  db.sql<{ size: number | string | null }>`
    ${chainCte(db, tail, from)}
    SELECT SUM(${sizeWithMedia(db)} + COALESCE(octet_length(i.memo), 0)) AS size
    FROM chain CROSS JOIN sluice_items i WHERE i.tenant = ${db.tenant} AND i.key = chain.item_key`
    .pipe(Effect.map(([row]) => Number(row?.size ?? 0)));

/** The nodes of a chain from index `from` on, without their items. */
export const readNodes = (db: TenantDatabase, tail: ChainKey, from = 0): Query<Nodes> =>
  db.sql`${chainCte(db, tail, from)} SELECT key, item_id, item_key FROM chain ORDER BY place`;

/** Deletes nodes from the tail back, until a response, conversation or other chain needs one. */
export const release = Effect.fnUntraced(function* (
  db: TenantDatabase,
  tail: ChainKey,
): QueryGen<void> {
  const { sql, tenant, inList } = db;
  const isUnreferenced = (freedChild: string) =>
    sql`
      NOT EXISTS (SELECT 1 FROM sluice_links c
        WHERE c.tenant = ${tenant} AND c.parent = l.key AND c.key <> ${sql.literal(freedChild)})
      AND NOT EXISTS (SELECT 1 FROM sluice_responses WHERE tenant = ${tenant} AND tail = l.key)
      AND NOT EXISTS (SELECT 1 FROM sluice_conversations WHERE tenant = ${tenant} AND tail = l.key)`;
  const freed = yield* sql<Omit<ChainNode, "item_id">>`
    WITH RECURSIVE freed (key, parent, item_key) AS (
      SELECT key, parent, item_key FROM sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = ${tail} AND ${isUnreferenced("''")}
      UNION ALL
      SELECT l.key, l.parent, l.item_key FROM freed CROSS JOIN sluice_links l
      WHERE l.tenant = ${tenant} AND l.key = freed.parent AND ${isUnreferenced("freed.key")})
    SELECT key, item_key FROM freed`;
  if (freed.length === 0) return;
  yield* sql`
    DELETE FROM sluice_links
    WHERE tenant = ${tenant} AND key ${inList(freed.map(({ key }) => key))}`;
  yield* releaseItems(db, freed.map(({ item_key }) => item_key));
});
