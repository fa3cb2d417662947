// The events of a background response are stored so that any process can replay and follow them.
// The terminal events are not stored, because they can be rebuilt from the response's row.
// A conversation's turn also keeps the events of its items here, until it has finished.
import { Clock, Effect } from "effect";
import type { TenantStore } from "../contract.ts";
import { type QueriesFor, type Query, type TenantDatabase, withSharedLock } from "./database.ts";
import { readBatches, toBatches } from "./event_batches.ts";

type Queries = QueriesFor<Required<TenantStore["events"]>>;

/** Does nothing once the response has ended or been deleted. */
export const append: Queries["append"] = Effect.fnUntraced(function* ({ sql, tenant }, id, events) {
  for (const { last_number, batch } of toBatches(events)) {
    yield* sql`
      INSERT INTO sluice_events (tenant, response_id, last_number, batch)
      SELECT tenant, id, CAST(${last_number} AS INTEGER), CAST(${batch} AS TEXT)
      FROM sluice_responses
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL
      ON CONFLICT DO NOTHING`;
  }
}, withSharedLock);

export const read: Queries["read"] = Effect.fnUntraced(function* (db, id, after, maxSize) {
  const { sql, tenant } = db;
  const [response] = yield* sql<{ alive_until: number | null }>`
    SELECT alive_until FROM sluice_responses WHERE tenant = ${tenant} AND id = ${id}`;
  if (response === undefined) return undefined;
  const running = (response.alive_until ?? 0) >= (yield* Clock.currentTimeMillis);
  const source = sql`sluice_events WHERE tenant = ${tenant} AND response_id = ${id}`;
  return { ...yield* readBatches(db, source, after, maxSize), running };
});

export const measure: Queries["measure"] = ({ sql, tenant }, id) =>
  // PostgreSQL's driver gives a sum as text.
  sql<{ size: number | string | null; last: number | null }>`
    SELECT SUM(octet_length(batch)) AS size, MAX(last_number) AS last FROM sluice_events
    WHERE tenant = ${tenant} AND response_id = ${id}`
    .pipe(Effect.map(([row]) => ({ size: Number(row?.size ?? 0), last: row?.last ?? -1 })));

/** The process that runs the response sees this when it next renews its lease. */
export const requestCancel: Queries["requestCancel"] = ({ sql, tenant }, id) =>
  Effect.asVoid(sql`
    UPDATE sluice_responses SET cancelling = 1
    WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL`);

export const removeEvents = ({ sql, tenant }: TenantDatabase, id: string): Query<unknown> =>
  sql`DELETE FROM sluice_events WHERE tenant = ${tenant} AND response_id = ${id}`;
