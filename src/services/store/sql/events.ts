// The events of a background response are stored so that any process can replay and follow them.
// The terminal events are not stored, because they can be rebuilt from the response's row.
// A conversation's turn also keeps the events of its items here, until it has finished.
import { Clock, Effect } from "effect";
import { parseJsonOrThrow, stringifyJson } from "../../../domain/json.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { TenantStore } from "../contract.ts";
import { type QueriesFor, type Query, type TenantDatabase, withSharedLock } from "./database.ts";

type Queries = QueriesFor<TenantStore["events"]>;

const MAX_BATCHES_PER_READ = 256;

/** Does nothing once the response has ended or been deleted. */
export const append: Queries["append"] = (db, id, events) =>
  Effect.asVoid(withSharedLock(
    db.sql`
      INSERT INTO sluice_events (tenant, response_id, last_number, batch)
      SELECT tenant, id, CAST(${events.at(-1)?.sequence_number ?? -1} AS INTEGER),
        CAST(${stringifyJson(events)} AS TEXT)
      FROM sluice_responses
      WHERE tenant = ${db.tenant} AND id = ${id} AND alive_until IS NOT NULL
      ON CONFLICT DO NOTHING`,
    db,
  ));

export const read: Queries["read"] = Effect.fnUntraced(function* ({ sql, tenant }, id, after) {
  const [response] = yield* sql<{ alive_until: number | null }>`
    SELECT alive_until FROM sluice_responses WHERE tenant = ${tenant} AND id = ${id}`;
  if (response === undefined) return undefined;
  const running = (response.alive_until ?? 0) >= (yield* Clock.currentTimeMillis);
  const rows = yield* sql<{ batch: string }>`
    SELECT batch FROM sluice_events
    WHERE tenant = ${tenant} AND response_id = ${id} AND last_number > ${after}
    ORDER BY last_number LIMIT ${MAX_BATCHES_PER_READ}`;
  // A batch that was retried may start with events that are already stored.
  const events: Array<ResponseEvent> = [];
  const stored = rows.flatMap(({ batch }) => parseJsonOrThrow(batch) as Array<ResponseEvent>);
  for (const event of stored) {
    if (event.sequence_number > (events.at(-1)?.sequence_number ?? after)) events.push(event);
  }
  return { events, running };
});

/** The process that runs the response sees this when it next renews its lease. */
export const requestCancel: Queries["requestCancel"] = ({ sql, tenant }, id) =>
  Effect.asVoid(sql`
    UPDATE sluice_responses SET cancelling = 1
    WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL`);

export const removeEvents = ({ sql, tenant }: TenantDatabase, id: string): Query<unknown> =>
  sql`DELETE FROM sluice_events WHERE tenant = ${tenant} AND response_id = ${id}`;
