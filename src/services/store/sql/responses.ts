import { Clock, Effect, Schema } from "effect";
import { type Media, titleOf } from "../../../domain/conversation/history.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { ResponseEnd, ResponseStart } from "../contract.ts";
import { leaseEnd } from "../lease.ts";
import { removeApprovalsOf } from "./approvals.ts";
import { EMPTY, extend, findEnd, releaseChain } from "./chains.ts";
import { appendTurn } from "./conversation_items.ts";
import {
  adding,
  freeing,
  insertMissing,
  type Partition,
  type Queries,
  type Query,
} from "./database.ts";
import { hashed, putMedia, releaseMedia } from "./media.ts";
import { RoundsJson, type Row, withRow } from "./response_row.ts";

const bodyOf = (response: ResponseObject) => JSON.stringify({ ...response, output: [] });

export const beginResponse = Effect.fnUntraced(function* (
  db: Partition,
  { response, inherited, input }: ResponseStart,
): Queries<void> {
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
    title: JSON.stringify(titleOf(input) ?? titleOf(inherited.items) ?? ""),
    rounds: "[]",
    body: bodyOf(response),
  }]);
}, (work, db) => adding(db, work));

export const attachMedia = (
  db: Partition,
  id: string,
  mediaId: string,
  media: Media,
): Query<void> =>
  Effect.asVoid(adding(db, withRow(db, id, () => putMedia(db, id, mediaId, hashed(media)))));

/** False if it had already been ended. One that has been deleted stays deleted. */
export const finishResponse = Effect.fnUntraced(function* (
  db: Partition,
  { response, output, rounds, appendTo }: ResponseEnd,
): Queries<boolean> {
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
}, (work, db) => adding(db, work));

export const removeResponse = Effect.fnUntraced(
  function* (db: Partition, id: string): Queries<boolean> {
    const { sql, tenant } = db;
    const [row] = yield* sql<Row>`
      DELETE FROM sluice_responses WHERE tenant = ${tenant} AND id = ${id} RETURNING tail`;
    if (row === undefined) return false;
    yield* sql`DELETE FROM sluice_events WHERE tenant = ${tenant} AND response_id = ${id}`;
    yield* removeApprovalsOf(db, id);
    yield* releaseMedia(db, [id]);
    yield* releaseChain(db, row.tail);
    return true;
  },
  (work, db) => freeing(db, work),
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
