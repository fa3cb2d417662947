import { Clock, Effect } from "effect";
import type {
  Conversation,
  History,
  HistoryItem,
  Page,
  PageQuery,
} from "../../domain/history/records.ts";
import type { JsonObject } from "../../domain/json.ts";
import {
  EMPTY,
  extend,
  type Link,
  readChain,
  readLinks,
  readPage,
  releaseChain,
  relink,
  type Tail,
} from "./chains.ts";
import { adding, freeing, insertMissing, type Partition, type Query } from "./database.ts";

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
const withRow = <A>(db: Partition, id: string, f: (row: Row) => Query<A>): Query<A | undefined> =>
  Effect.flatMap(
    db.sql<Row>`SELECT * FROM sluice_conversations WHERE tenant = ${db.tenant} AND id = ${id}`,
    ([row]) => row ? f(row) : Effect.succeed(undefined),
  );

const setTail = ({ sql, tenant }: Partition, id: string, tail: Tail) =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    sql`
      UPDATE sluice_conversations SET tail = ${tail}, updated_at = ${now}
      WHERE tenant = ${tenant} AND id = ${id}`);

/** Writers of one conversation take turns, so that none loses another's items. */
const withLinks = <A>(db: Partition, id: string, f: (links: ReadonlyArray<Link>) => Query<A>) =>
  Effect.zipRight(
    db.lock(id, "exclusive"),
    withRow(db, id, ({ tail }) => Effect.flatMap(readLinks(db, tail), f)),
  );

const endOf = (links: ReadonlyArray<Link>) => ({
  tail: links.at(-1)?.key ?? null,
  length: links.length,
});

export const createConversation = (
  db: Partition,
  id: string,
  metadata: Conversation["metadata"],
  items: ReadonlyArray<HistoryItem>,
): Query<Conversation> =>
  adding(
    db,
    Effect.gen(function* () {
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
    }),
  );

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

export const removeConversation = (db: Partition, id: string): Query<boolean> =>
  freeing(
    db,
    Effect.gen(function* () {
      const [row] = yield* db.sql<Row>`
        DELETE FROM sluice_conversations WHERE tenant = ${db.tenant} AND id = ${id} RETURNING tail`;
      if (row) yield* releaseChain(db, row.tail);
      return row !== undefined;
    }),
  );

// Under the lock, so that the chain cannot be freed between the two reads.
export const conversationHistory = (db: Partition, id: string): Query<History | undefined> =>
  adding(db, withRow(db, id, ({ tail }) => readChain(db, tail, "model")));

export const conversationPage = (
  db: Partition,
  id: string,
  query: PageQuery,
): Query<Page | "UnknownAfter" | undefined> =>
  withRow(db, id, ({ tail }) =>
    readLinks(db, tail).pipe(
      Effect.flatMap((links) => readPage(db, links, query)),
      Effect.map((page) => page ?? "UnknownAfter"),
    ));

export const conversationItem = (
  db: Partition,
  id: string,
  itemId: string,
): Query<JsonObject | undefined> =>
  withRow(db, id, ({ tail }) =>
    readLinks(db, tail).pipe(
      Effect.map((links) => links.filter(({ item_id }) => item_id === itemId)),
      Effect.flatMap((links) => readPage(db, links, { limit: 1, order: "asc" })),
      Effect.map((page) => page?.items[0]),
    ));

/** Adds all of the items and gives them back, or adds none and gives an id that is already there. */
export const addToConversation = (
  db: Partition,
  id: string,
  items: ReadonlyArray<HistoryItem>,
): Query<Page | { readonly repeated: string } | undefined> =>
  adding(
    db,
    withLinks(db, id, (links) =>
      Effect.gen(function* () {
        const ids = new Set(items.map(({ item }) => item.id));
        const repeated = links.find(({ item_id }) => ids.has(item_id))?.item_id;
        if (repeated !== undefined) return { repeated };
        const { tail } = yield* extend(db, endOf(links), items, "input");
        yield* setTail(db, id, tail);
        const added = yield* readChain(db, tail, "client", links.length);
        return { items: added.items.map(({ item }) => item), hasMore: false };
      })),
  );

/** Within a transaction, adds a response's own items: those of its chain from a place on. */
export const appendTurn = (db: Partition, id: string, tail: Tail, from: number): Query<unknown> =>
  withLinks(db, id, (links) =>
    Effect.gen(function* () {
      const turn = (yield* readLinks(db, tail)).slice(from);
      yield* setTail(db, id, yield* relink(db, endOf(links), turn));
    }));

export const removeFromConversation = (
  db: Partition,
  id: string,
  itemId: string,
): Query<Conversation | undefined> =>
  freeing(
    db,
    withLinks(db, id, (links) =>
      Effect.gen(function* () {
        const at = links.findIndex(({ item_id }) => item_id === itemId);
        if (at === -1) return undefined;
        yield* setTail(db, id, yield* relink(db, endOf(links.slice(0, at)), links.slice(at + 1)));
        yield* releaseChain(db, endOf(links).tail);
        return yield* getConversation(db, id);
      })),
  );
