// A conversation is a row that points at a chain of items. Changing its items moves that pointer.
import { Clock, Effect } from "effect";
import type { Conversation } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { isAssignedId } from "../../../domain/responses/input.ts";
import type { RequestRecords, TenantStore, TurnInConversation } from "../contract.ts";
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
import { encodeItems, hashKey } from "./items.ts";
import { readItem, readPage } from "./paging.ts";
import { findById } from "./skips.ts";

type Queries = QueriesFor<Required<TenantStore["conversations"]>>;

interface ConversationRow {
  readonly id: string;
  readonly created_at: number;
  readonly tail: ChainKey;
  readonly metadata: string;
  /** The `inputKey` of its last turn, if that failed and nothing has changed since. */
  readonly failed_input?: string | null;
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

export const history: Queries["history"] = Effect.fnUntraced(function* (db, id, only) {
  const row = yield* findConversation(db, id);
  return row && (yield* chains.readHistory(db, row.tail, only));
}, withReadLock);

export const items: Queries["items"] = Effect.fnUntraced(function* (db, id, query) {
  const row = yield* findConversation(db, id);
  return row && (yield* readPage(db, row.tail, query));
}, withReadLock);

export const item: Queries["item"] = Effect.fnUntraced(function* (db, id, itemId) {
  const row = yield* findConversation(db, id);
  return row && (yield* readItem(db, row.tail, itemId));
}, withReadLock);

export const addItems: Queries["addItems"] = Effect.fnUntraced(function* (db, id, entries) {
  const row = yield* findForUpdate(db, id);
  const chain = row && (yield* chains.find(db, row.tail));
  if (chain === undefined) return undefined;
  for (const itemId of entries.map((entry) => entry.item.id).filter(isPlainId)) {
    if ((yield* findById(db, chain.tail, itemId)).length > 0) return { repeated: itemId };
  }
  const { tail } = yield* chains.append(db, chain, entries, "input");
  yield* setTail(db, id, tail);
  const added = yield* chains.read(db, tail, "client", chain.length);
  return { items: added.items.map((entry) => entry.item), hasMore: false };
}, withSharedLock);

export const removeItem: Queries["removeItem"] = Effect.fnUntraced(function* (db, id, itemId) {
  const nodes = (yield* findNodesForUpdate(db, id)) ?? [];
  const at = nodes.findIndex(({ item_id }) => item_id === itemId);
  if (at === -1) return undefined;
  yield* replaceFrom(db, id, nodes, at, nodes.slice(at + 1));
  return yield* get(db, id);
}, withExclusiveLock);

export const removeTurn: QueriesFor<RequestRecords>["removeTurn"] = Effect.fnUntraced(
  function* (db, id, responseId, inherited) {
    const nodes = (yield* findNodesForUpdate(db, id)) ?? [];
    const response = yield* findRow<ResponseChain>(db, "sluice_responses", responseId);
    if (response === undefined) return;
    const { input, output } = yield* readTurn(db, response, inherited);
    const outputIds = new Set(output.map(({ item_id }) => item_id));
    const firstOutput = nodes.findIndex(({ item_id }) => outputIds.has(item_id));
    if (firstOutput === -1) return;
    // The input may have been given other ids, so it is known by its content and its place.
    let at = firstOutput;
    for (const { item_key } of input.toReversed()) if (nodes[at - 1]?.item_key === item_key) at--;
    const rest = nodes.slice(firstOutput).filter(({ item_id }) => !outputIds.has(item_id));
    yield* replaceFrom(db, id, nodes, at, rest);
  },
  withExclusiveLock,
);

/** Puts `rest` in the place of a conversation's `nodes` from index `at` on. */
const replaceFrom = Effect.fnUntraced(
  function* (db: TenantDatabase, id: string, nodes: Nodes, at: number, rest: Nodes) {
    yield* setTail(db, id, yield* chains.copyNodes(db, chainOf(nodes.slice(0, at)), rest));
    yield* chains.release(db, chainOf(nodes).tail);
  },
);

interface ResponseChain {
  readonly tail: ChainKey;
  /** How many of its items precede its output. */
  readonly inputs: number;
}

/** The nodes that a response has after the ones that it inherited. */
const readTurn = (db: TenantDatabase, { tail, inputs }: ResponseChain, inherited: number) =>
  Effect.map(chains.readNodes(db, tail, inherited), (own) => ({
    input: own.slice(0, inputs - inherited),
    output: own.slice(inputs - inherited),
  }));

/** Appends a response's own items. Call it in a transaction. */
export const appendTurn = Effect.fnUntraced(function* (
  db: TenantDatabase,
  { conversation: id, inherited, only }: TurnInConversation,
  response: ResponseChain,
): QueryGen<void> {
  const row = yield* findForUpdate(db, id);
  if (row === undefined) return;
  const nodes = yield* chains.readNodes(db, row.tail);
  const own = yield* readTurn(db, response, inherited);
  const input = only?.input === false ? [] : own.input;
  const kept = only && new Set(only.output);
  const output = own.output.filter(({ item_id }) => kept?.has(item_id) ?? true);
  const turn = withUniqueIds([...input, ...output], nodes);
  // A failed turn with no input was a repeat of the one before, and may be repeated once more.
  const failedInput = input.length > 0
    ? inputKey(input.map(({ item_key }) => item_key))
    : row.failed_input;
  const tail = yield* chains.copyNodes(db, chainOf(nodes), turn);
  yield* setTail(db, id, tail, only?.input ? failedInput : null);
});

/** Only a turn that has stored events can have made a call. */
export const runningTurns: Queries["runningTurns"] = ({ sql, tenant }, id) =>
  Effect.map(
    sql<{ id: string; alive_until: number }>`
      SELECT id, alive_until FROM sluice_responses r
      WHERE conversation = ${id} AND tenant = ${tenant} AND alive_until IS NOT NULL AND EXISTS (
        SELECT 1 FROM sluice_events e WHERE e.tenant = r.tenant AND e.response_id = r.id)
      ORDER BY created_at`,
    (rows) => rows.map(({ id, alive_until }) => ({ id, aliveUntil: alive_until })),
  );

/** Identifies an input by its items' content, whatever ids they were given. */
const inputKey = (itemKeys: ReadonlyArray<string>): string => hashKey(itemKeys.join());

export const endsInFailedTurn: Queries["endsInFailedTurn"] = Effect.fnUntraced(
  function* ({ sql, tenant }, id, history, input) {
    const [row] = yield* sql<{ failed_input: string | null }>`
      SELECT failed_input FROM sluice_conversations
      WHERE tenant = ${tenant} AND id = ${id} AND tail = ${history.key ?? ""}`;
    if (row?.failed_input == null) return false;
    const encoded = yield* encodeItems(input, () => true);
    const keys = input.map(({ partial }, at) => partial?.key ?? encoded[at]?.key ?? "");
    return row.failed_input === inputKey(keys);
  },
);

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

/** Locks the conversation first, so that concurrent writers cannot lose each other's items. */
const findForUpdate = (db: TenantDatabase, id: string) =>
  Effect.zipRight(db.lock(id, "exclusive"), findConversation(db, id));

const findNodesForUpdate = Effect.fnUntraced(function* (db: TenantDatabase, id: string) {
  const row = yield* findForUpdate(db, id);
  return row && (yield* chains.readNodes(db, row.tail));
});

const chainOf = (nodes: Nodes): Chain => ({
  tail: nodes.at(-1)?.key ?? null,
  length: nodes.length,
});

const setTail = (
  { sql, tenant }: TenantDatabase,
  id: string,
  tail: ChainKey,
  failedInput: string | null = null,
) =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    sql`
      UPDATE sluice_conversations SET tail = ${tail}, failed_input = ${failedInput}, updated_at = ${now}
      WHERE tenant = ${tenant} AND id = ${id}`);
