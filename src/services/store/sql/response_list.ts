import { Clock, Effect } from "effect";
import type { ListCursor, ListedResponse } from "../../../domain/conversation/history.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { adding, type Partition, type Queries } from "./database.ts";
import { isAbandoned, type Row } from "./response_row.ts";

type Listed = Pick<Row, "id" | "created_at" | "alive_until" | "title" | "body">;

const NEWEST: ListCursor = { storedAt: Number.MAX_SAFE_INTEGER, id: "" };

export const listResponses = Effect.fnUntraced(function* (
  db: Partition,
  limit: number,
  after: ListCursor = NEWEST,
): Queries<ReadonlyArray<ListedResponse>> {
  yield* db.neverSort;
  // The second condition is the one that admits the index.
  const rows = yield* db.sql<Listed>`
    SELECT id, created_at, alive_until, title, body FROM sluice_responses
    WHERE tenant = ${db.tenant} AND created_at >= 0
      AND (created_at, id) < (${after.storedAt}, ${after.id})
    ORDER BY created_at DESC, id DESC LIMIT ${limit}`;
  const now = yield* Clock.currentTimeMillis;
  return rows.map((row) => toListed(row, now));
}, (work, db) => adding(db, work));

const toListed = (row: Listed, now: number): ListedResponse => {
  const { created_at, model, status, background } = JSON.parse(row.body) as ResponseObject;
  return {
    id: row.id,
    storedAt: row.created_at,
    title: JSON.parse(row.title) as string,
    created_at,
    model,
    status: isAbandoned(row, now) ? "failed" : status,
    background,
  };
};
