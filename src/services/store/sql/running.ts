// Queries about all that a process runs or follows, whatever the tenant. They take only ids that
// Sluice has made, which are unique, and they give nothing of what a tenant has stored.
import { Clock, Effect } from "effect";
import { leaseExpiry, type LeaseKind, type Progress } from "../contract.ts";
import type { Database, QueryGen } from "./database.ts";

type Ids = ReadonlyArray<string>;

export const renewAll = Effect.fnUntraced(function* (
  { sql, inList }: Database,
  kind: LeaseKind,
  ids: Ids,
): QueryGen<Ids> {
  const rows = yield* sql<{ id: string; cancelling: number }>`
    UPDATE ${sql(`sluice_${kind}`)} SET alive_until = ${yield* leaseExpiry}
    WHERE id ${inList(ids)} AND alive_until IS NOT NULL
    RETURNING id, ${sql.literal(kind === "responses" ? "cancelling" : "0 AS cancelling")}`;
  return rows.flatMap(({ id, cancelling }) => cancelling ? [] : id);
});

export const progress = Effect.fnUntraced(function* (
  { sql, inList }: Database,
  ids: Ids,
): QueryGen<ReadonlyMap<string, Progress>> {
  const rows = yield* sql<{ id: string; alive_until: number | null; last: number | null }>`
    SELECT id, alive_until, (
      SELECT last_number FROM sluice_events e WHERE e.tenant = r.tenant AND e.response_id = r.id
      ORDER BY last_number DESC LIMIT 1) AS last
    FROM sluice_responses r WHERE id ${inList(ids)}`;
  const now = yield* Clock.currentTimeMillis;
  return new Map(rows.map(({ id, alive_until, last }) => [
    id,
    { running: (alive_until ?? 0) >= now, last: last ?? -1 },
  ]));
});
