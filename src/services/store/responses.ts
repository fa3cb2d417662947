// A response's row is written as it starts and again as it ends. Its items are a chain: all that
// came before it, its own input, and then its output.
import { Clock, Effect, Schema } from "effect";
import {
  type History,
  type HistoryItem,
  type Media,
  type Page,
  type PageQuery,
  RoundReport,
} from "../../domain/history/records.ts";
import type { ResponseObject } from "../../domain/wire/response.ts";
import { removeApprovalsOf } from "./approvals.ts";
import { EMPTY, extend, findEnd, readChain, readLinks, releaseChain, type Tail } from "./chains.ts";
import { appendTurn } from "./conversation_items.ts";
import { adding, freeing, insertMissing, type Partition, type Query } from "./database.ts";
import { leaseEnd } from "./lease.ts";
import { putMedia, releaseMedia } from "./media.ts";
import { readPage } from "./pages.ts";

export interface ResponseStart {
  readonly response: ResponseObject;
  /** What came before it, as the store gave it. */
  readonly inherited: History;
  readonly input: ReadonlyArray<HistoryItem>;
}

export interface ResponseEnd {
  readonly response: ResponseObject;
  readonly output: ReadonlyArray<HistoryItem>;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** The conversation to add the turn to, and how many of the items it already had. */
  readonly appendTo?: { readonly conversation: string; readonly inherited: number };
}

export interface StoredResponse {
  readonly response: ResponseObject;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** Whether it has not ended, though its process has stopped saying that it is alive. */
  readonly abandoned: boolean;
}

interface Row {
  readonly alive_until: number | null;
  readonly tail: Tail;
  readonly inputs: number;
  readonly rounds: string;
  readonly body: string;
}

const RoundsJson = Schema.parseJson(Schema.Array(RoundReport));

const bodyOf = (response: ResponseObject) => JSON.stringify({ ...response, output: [] });

/** Goes on with a response's row, or gives nothing if there is none. */
const withRow = <A>(db: Partition, id: string, f: (row: Row) => Query<A>): Query<A | undefined> =>
  Effect.flatMap(
    db.sql<Row>`SELECT * FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${id}`,
    ([row]) => row ? f(row) : Effect.succeed(undefined),
  );

export const beginResponse = (
  db: Partition,
  { response, inherited, input }: ResponseStart,
): Query<void> =>
  adding(
    db,
    Effect.gen(function* () {
      // What it continues may have been deleted since it was read.
      const before = (yield* findEnd(db, inherited.key ?? null)) ??
        (yield* extend(db, EMPTY, inherited.items, "input"));
      const { tail, length } = yield* extend(db, before, input, "input");
      yield* insertMissing(db, "sluice_responses", [{
        id: response.id,
        created_at: yield* Clock.currentTimeMillis,
        alive_until: yield* leaseEnd,
        cancelling: 0,
        tail,
        inputs: length,
        rounds: "[]",
        body: bodyOf(response),
      }]);
    }),
  );

export const attachMedia = (
  db: Partition,
  id: string,
  mediaId: string,
  media: Media,
): Query<void> =>
  Effect.asVoid(adding(db, withRow(db, id, () => putMedia(db, id, mediaId, media))));

/** False if it had already been ended. One that has been deleted stays deleted. */
export const finishResponse = (
  db: Partition,
  { response, output, rounds, appendTo }: ResponseEnd,
): Query<boolean> =>
  adding(
    db,
    Effect.gen(function* () {
      const { sql, tenant } = db;
      const { id } = response;
      const [row] = yield* sql<Row>`
        UPDATE sluice_responses
        SET alive_until = NULL, body = ${bodyOf(response)},
          rounds = ${Schema.encodeSync(RoundsJson)(rounds)}
        WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL RETURNING tail, inputs`;
      if (row === undefined) {
        // An earlier try may have been committed just as its connection was lost.
        const isOurs = ({ body }: Row) => Effect.succeed(body === bodyOf(response));
        return (yield* withRow(db, id, isOurs)) ?? true;
      }
      const { tail } = yield* extend(db, { tail: row.tail, length: row.inputs }, output, "output");
      yield* sql`UPDATE sluice_responses SET tail = ${tail} WHERE tenant = ${tenant} AND id = ${id}`;
      if (appendTo) yield* appendTurn(db, appendTo.conversation, tail, appendTo.inherited);
      return true;
    }),
  );

export const getResponse = (db: Partition, id: string): Query<StoredResponse | undefined> =>
  adding(
    db,
    withRow(db, id, (row) =>
      Effect.gen(function* () {
        const { items } = yield* readChain(db, row.tail, "client", row.inputs);
        const output = items.map(({ item }) => item);
        return {
          response: { ...JSON.parse(row.body), output } as ResponseObject,
          rounds: Schema.decodeSync(RoundsJson)(row.rounds),
          abandoned: (row.alive_until ?? Infinity) < (yield* Clock.currentTimeMillis),
        };
      })),
  );

export const responseHistory = (
  db: Partition,
  id: string,
): Query<History | "Running" | undefined> =>
  adding(
    db,
    withRow<History | "Running">(
      db,
      id,
      ({ tail, alive_until }) =>
        alive_until === null ? readChain(db, tail, "model") : Effect.succeed("Running"),
    ),
  );

export const responseInputs = (
  db: Partition,
  id: string,
  query: PageQuery,
): Query<Page | "UnknownAfter" | undefined> =>
  adding(
    db,
    withRow(db, id, ({ tail, inputs }) =>
      Effect.flatMap(readLinks(db, tail), (links) =>
        readPage(db, links.slice(0, inputs), query))),
  );

export const removeResponse = (db: Partition, id: string): Query<boolean> =>
  freeing(
    db,
    Effect.gen(function* () {
      const { sql, tenant } = db;
      const [row] = yield* sql<Row>`
        DELETE FROM sluice_responses WHERE tenant = ${tenant} AND id = ${id} RETURNING tail`;
      if (row === undefined) return false;
      yield* sql`DELETE FROM sluice_events WHERE tenant = ${tenant} AND response_id = ${id}`;
      yield* removeApprovalsOf(db, id);
      yield* releaseMedia(db, [id]);
      yield* releaseChain(db, row.tail);
      return true;
    }),
  );

/** Says that a response is alive, and learns whether it should go on. */
export const renewResponse = (
  { sql, tenant }: Partition,
  id: string,
): Query<"Running" | "Cancelling" | "Gone"> =>
  Effect.flatMap(leaseEnd, (until) =>
    sql<{ cancelling: number }>`
      UPDATE sluice_responses SET alive_until = ${until}
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL RETURNING cancelling`)
    .pipe(Effect.map(([row]) => row ? (row.cancelling ? "Cancelling" : "Running") : "Gone"));
