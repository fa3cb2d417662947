import { Clock, Effect } from "effect";
import type { Conversation, HistoryItem } from "../../../domain/conversation/history.ts";
import { EMPTY, extend, releaseChain, type Tail } from "./chains.ts";
import {
  adding,
  freeing,
  insertMissing,
  type Partition,
  type Queries,
  type Query,
} from "./database.ts";

interface Row {
  readonly id: string;
  readonly created_at: number;
  readonly tail: Tail;
  readonly metadata: string;
}

const toConversation = ({ id, created_at, metadata }: Row): Conversation => ({
  id,
  object: "conversation",
  created_at: Math.floor(created_at / 1000),
  metadata: JSON.parse(metadata) as Conversation["metadata"],
});

/** Goes on with a conversation's row, or gives nothing if there is none. */
export const withRow = <A>(
  db: Partition,
  id: string,
  f: (row: Row) => Query<A>,
): Query<A | undefined> =>
  Effect.flatMap(
    db.sql<Row>`SELECT * FROM sluice_conversations WHERE tenant = ${db.tenant} AND id = ${id}`,
    ([row]) => row ? f(row) : Effect.succeed(undefined),
  );

export const createConversation = Effect.fnUntraced(function* (
  db: Partition,
  id: string,
  metadata: Conversation["metadata"],
  items: ReadonlyArray<HistoryItem>,
): Queries<Conversation> {
  const now = yield* Clock.currentTimeMillis;
  const { tail } = yield* extend(db, EMPTY, items, "input");
  const row = {
    id,
    created_at: now,
    updated_at: now,
    tail,
    metadata: JSON.stringify(metadata),
  };
  yield* insertMissing(db, "sluice_conversations", [row]);
  return toConversation(row);
}, (work, db) => adding(db, work));

export const getConversation = (db: Partition, id: string): Query<Conversation | undefined> =>
  withRow(db, id, (row) => Effect.succeed(toConversation(row)));

export const updateConversation = (
  { sql, tenant }: Partition,
  id: string,
  metadata: Conversation["metadata"],
): Query<Conversation | undefined> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    sql<Row>`
      UPDATE sluice_conversations SET metadata = ${JSON.stringify(metadata)}, updated_at = ${now}
      WHERE tenant = ${tenant} AND id = ${id} RETURNING *`).pipe(
      Effect.map(([row]) => row && toConversation(row)),
    );

export const removeConversation = Effect.fnUntraced(
  function* (db: Partition, id: string): Queries<boolean> {
    const [row] = yield* db.sql<Row>`
      DELETE FROM sluice_conversations WHERE tenant = ${db.tenant} AND id = ${id} RETURNING tail`;
    if (row) yield* releaseChain(db, row.tail);
    return row !== undefined;
  },
  (work, db) => freeing(db, work),
);
