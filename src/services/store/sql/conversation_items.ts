import { Clock, Effect } from "effect";
import type {
  Conversation,
  History,
  HistoryItem,
  Page,
  PageQuery,
} from "../../../domain/conversation/history.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { isAssignedId } from "../../../domain/responses/input.ts";
import {
  extend,
  type Link,
  readChain,
  readLinks,
  releaseChain,
  relink,
  type Tail,
} from "./chains.ts";
import { getConversation, withRow } from "./conversations.ts";
import { adding, freeing, type Partition, type Query } from "./database.ts";
import { keyOf } from "./items.ts";
import { readLinked, readPage } from "./pages.ts";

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

/** Under the lock, so that the chain cannot be freed between one read and the next. */
const withTail = <A>(db: Partition, id: string, f: (tail: Tail) => Query<A>) =>
  adding(db, withRow(db, id, ({ tail }) => f(tail)));

export const conversationHistory = (db: Partition, id: string): Query<History | undefined> =>
  withTail(db, id, (tail) => readChain(db, tail, "model"));

export const conversationPage = (
  db: Partition,
  id: string,
  query: PageQuery,
): Query<Page | "UnknownAfter" | undefined> =>
  withTail(
    db,
    id,
    (tail) => Effect.flatMap(readLinks(db, tail), (links) => readPage(db, links, query)),
  );

export const conversationItem = (
  db: Partition,
  id: string,
  itemId: string,
): Query<JsonObject | undefined> =>
  withTail(db, id, (tail) =>
    readLinks(db, tail).pipe(
      Effect.flatMap((links) => readLinked(db, links.filter(({ item_id }) => item_id === itemId))),
      Effect.map(([item]) => item),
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
    readLinks(db, tail, from).pipe(
      Effect.flatMap((turn) => relink(db, endOf(links), withFreeIds(turn, links))),
      Effect.flatMap((longer) => setTail(db, id, longer)),
    ));

/** Two turns that began at once with the same words were assigned the same ids. */
const withFreeIds = (turn: ReadonlyArray<Link>, before: ReadonlyArray<Link>) => {
  const taken = new Set(before.map(({ item_id }) => item_id));
  return turn.map(({ item_id, ...link }) => ({
    ...link,
    item_id: taken.has(item_id) && isAssignedId(item_id)
      ? item_id.slice(0, -32) + keyOf(endOf(before).tail ?? "", item_id)
      : item_id,
  }));
};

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
