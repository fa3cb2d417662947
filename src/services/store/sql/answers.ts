// What lies behind the answers of stored chat completions. Each row lasts as long as its response.
import { Effect } from "effect";
import { asObjects, parseJsonOrThrow, stringifyJson } from "../../../domain/json.ts";
import type { AnswerStore } from "../contract.ts";
import { type QueriesFor, type Query, type TenantDatabase, withSharedLock } from "./database.ts";

type Queries = QueriesFor<AnswerStore>;

export const put: Queries["put"] = Effect.fnUntraced(function* (db, answers, responseId) {
  const { sql, tenant } = db;
  const isSame = sql`sluice_answers.fingerprint = excluded.fingerprint`;
  // In one order, so that two writers of the same keys cannot deadlock.
  for (const [id, { fingerprint, items }] of [...answers].sort(([a], [b]) => a < b ? -1 : 1)) {
    yield* sql`
      INSERT INTO sluice_answers (tenant, id, response_id, fingerprint, items)
      SELECT tenant, CAST(${id} AS TEXT), id, CAST(${fingerprint} AS TEXT),
        CAST(${stringifyJson(items)} AS TEXT)
      FROM sluice_responses WHERE tenant = ${tenant} AND id = ${responseId}
      ON CONFLICT (id, tenant) DO UPDATE SET
        response_id = excluded.response_id,
        fingerprint = CASE WHEN ${isSame} THEN excluded.fingerprint ELSE '' END,
        items = CASE WHEN ${isSame} THEN excluded.items ELSE '[]' END`;
  }
}, withSharedLock);

export const find: Queries["find"] = Effect.fnUntraced(function* (db, keys) {
  const rows = yield* db.sql<{ id: string; fingerprint: string; items: string }>`
    SELECT id, fingerprint, items FROM sluice_answers
    WHERE tenant = ${db.tenant} AND id ${db.inList(keys)}`;
  return new Map(rows.map(({ id, fingerprint, items }) => [
    id,
    { fingerprint, items: asObjects(parseJsonOrThrow(items)) },
  ]));
});

export const removeForResponse = ({ sql, tenant }: TenantDatabase, id: string): Query<unknown> =>
  sql`DELETE FROM sluice_answers WHERE tenant = ${tenant} AND response_id = ${id}`;
