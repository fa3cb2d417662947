// A conversation is a row that points at a chain of items. Changing its items moves that pointer.
import { Clock, Effect } from "effect";
import type { Conversation } from "../../../domain/conversation/history.ts";
import { isAssignedId } from "../../../domain/responses/input.ts";
import type { TenantStore } from "../contract.ts";
import * as chains from "./chains.ts";
import type { Chain, ChainKey, Nodes } from "./chains.ts";
import {
  findRow,
  insertOrIgnore,
  type QueriesFor,
  type QueryGen,
  type TenantDatabase,
  withExclusiveLock,
  withReadLock,
  withSharedLock,
} from "./database.ts";
import { hashKey } from "./items.ts";

type Queries = QueriesFor<TenantStore["conversations"]>;

interface ConversationRow {
  readonly id: string;
  readonly created_at: number;
  readonly tail: ChainKey;
  readonly metadata: string;
}

const findConversation = (db: TenantDatabase, id: string) =>
  findRow<ConversationRow>(db, "sluice_conversations", id);

const toConversation = ({ id, created_at, metadata }: ConversationRow): Conversation => ({
  id,
  object: "conversation",
  created_at: Math.floor(created_at / 1000),
  metadata: JSON.parse(metadata) as Conversation["metadata"],
});

export const create: Queries["create"] = Effect.fnUntraced(function* (db, id, metadata, items) {
  const now = yield* Clock.currentTimeMillis;
  const { tail } = yield* chains.append(db, chains.EMPTY, items, "input");
  const row = { id, created_at: now, updated_at: now, tail, metadata: JSON.stringify(metadata) };
  yield* insertOrIgnore(db, "sluice_conversations", [row]);
  return toConversation(row);
}, withSharedLock);

export const get: Queries["get"] = (db, id) =>
  Effect.map(findConversation(db, id), (row) => row && toConversation(row));

export const update: Queries["update"] = Effect.fnUntraced(function* (db, id, metadata) {
  const now = yield* Clock.currentTimeMillis;
  const [row] = yield* db.sql<ConversationRow>`
      UPDATE sluice_conversations SET metadata = ${JSON.stringify(metadata)}, updated_at = ${now}
      WHERE tenant = ${db.tenant} AND id = ${id} RETURNING *`;
  return row && toConversation(row);
});

export const remove: Queries["remove"] = Effect.fnUntraced(function* (db, id) {
  const [row] = yield* db.sql<Pick<ConversationRow, "tail">>`
      DELETE FROM sluice_conversations WHERE tenant = ${db.tenant} AND id = ${id} RETURNING tail`;
  if (row) yield* chains.release(db, row.tail);
  return row !== undefined;
}, withExclusiveLock);

export const history: Queries["history"] = Effect.fnUntraced(function* (db, id) {
  const row = yield* findConversation(db, id);
  return row && (yield* chains.read(db, row.tail, "model"));
}, withReadLock);

export const items: Queries["items"] = Effect.fnUntraced(function* (db, id, query) {
  const nodes = yield* findNodes(db, id);
  return nodes && (yield* chains.readPage(db, nodes, query));
}, withReadLock);

export const item: Queries["item"] = Effect.fnUntraced(function* (db, id, itemId) {
  const nodes = yield* findNodes(db, id);
  if (nodes === undefined) return undefined;
  const [found] = yield* chains.readItems(db, nodes.filter(({ item_id }) => item_id === itemId));
  return found;
}, withReadLock);

export const addItems: Queries["addItems"] = Effect.fnUntraced(function* (db, id, entries) {
  const nodes = yield* findNodesForUpdate(db, id);
  if (nodes === undefined) return undefined;
  const ids = new Set(entries.map((entry) => entry.item.id));
  const repeated = nodes.find(({ item_id }) => ids.has(item_id))?.item_id;
  if (repeated !== undefined) return { repeated };
  const { tail } = yield* chains.append(db, chainOf(nodes), entries, "input");
  yield* setTail(db, id, tail);
  const added = yield* chains.read(db, tail, "client", nodes.length);
  return { items: added.items.map((entry) => entry.item), hasMore: false };
}, withSharedLock);

export const removeItem: Queries["removeItem"] = Effect.fnUntraced(function* (db, id, itemId) {
  const nodes = (yield* findNodesForUpdate(db, id)) ?? [];
  const at = nodes.findIndex(({ item_id }) => item_id === itemId);
  if (at === -1) return undefined;
  const tail = yield* chains.copyNodes(db, chainOf(nodes.slice(0, at)), nodes.slice(at + 1));
  yield* setTail(db, id, tail);
  yield* chains.release(db, chainOf(nodes).tail);
  return yield* get(db, id);
}, withExclusiveLock);

/** Appends the items of a response's chain from index `from` on. Call it within a transaction. */
export const appendTurn = Effect.fnUntraced(function* (
  db: TenantDatabase,
  id: string,
  responseTail: ChainKey,
  from: number,
): QueryGen<void> {
  const nodes = yield* findNodesForUpdate(db, id);
  if (nodes === undefined) return;
  const turn = yield* chains.readNodes(db, responseTail, from);
  yield* setTail(db, id, yield* chains.copyNodes(db, chainOf(nodes), withUniqueIds(turn, nodes)));
});

/** Concurrent turns with the same input are assigned the same ids. The later one gets new ids. */
const withUniqueIds = (turn: Nodes, existing: Nodes) => {
  const taken = new Set(existing.map(({ item_id }) => item_id));
  return turn.map(({ item_id, ...node }) => ({
    ...node,
    item_id: taken.has(item_id) && isAssignedId(item_id)
      ? item_id.slice(0, -32) + hashKey(chainOf(existing).tail ?? "", item_id)
      : item_id,
  }));
};

const findNodes = Effect.fnUntraced(function* (db: TenantDatabase, id: string) {
  const row = yield* findConversation(db, id);
  return row && (yield* chains.readNodes(db, row.tail));
});

/** Locks the conversation first, so that concurrent writers cannot lose each other's items. */
const findNodesForUpdate = (db: TenantDatabase, id: string) =>
  Effect.zipRight(db.lock(id, "exclusive"), findNodes(db, id));

const chainOf = (nodes: Nodes): Chain => ({
  tail: nodes.at(-1)?.key ?? null,
  length: nodes.length,
});

const setTail = ({ sql, tenant }: TenantDatabase, id: string, tail: ChainKey) =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    sql`
      UPDATE sluice_conversations SET tail = ${tail}, updated_at = ${now}
      WHERE tenant = ${tenant} AND id = ${id}`);
