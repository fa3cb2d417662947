// Usage. Each writer's last batch is noted with the sums, so a batch that is sent again adds nothing.
import { Array, Clock, Effect } from "effect";
import { escapeName, unescapeName } from "../../../domain/text.ts";
import {
  COUNTS,
  DAY_MILLIS,
  type UsageQuery,
  type UsageRow,
  UsageSums,
} from "../../../domain/usage.ts";
import type { StoredUsage, UsageBatch } from "../usage_contract.ts";
import { type Database, MAX_ROWS_PER_INSERT, type QueryGen } from "./database.ts";

/** Writers take turns, so that they cannot deadlock on rows, or each fill a tenant's last row. */
const LOCK = "usage";

/** A writer that has added nothing for this long is taken to have stopped. */
const FORGET_AFTER = 30 * DAY_MILLIS;

const SUMS = COUNTS.map((name) => `${name} = stored.${name} + excluded.${name}`).join(", ");

const mapNames = (f: (name: string) => string) => (row: UsageRow) => ({
  ...row,
  tenant: f(row.tenant),
  upstream: f(row.upstream),
  model: f(row.model),
});

export const add = Effect.fnUntraced(
  function* (db: Database, { writer, sequence, rows }: UsageBatch): QueryGen<void> {
    const { sql } = db;
    yield* db.lock(LOCK, "exclusive");
    const now = yield* Clock.currentTimeMillis;
    const noted = yield* sql`
      INSERT INTO sluice_usage_writers AS stored (id, last_batch, written_at)
      VALUES (${writer}, ${sequence}, ${now})
      ON CONFLICT (id) DO UPDATE
      SET last_batch = excluded.last_batch, written_at = excluded.written_at
      WHERE stored.last_batch < excluded.last_batch
      RETURNING id`;
    if (noted.length === 0) return;
    if (sequence === 1) {
      yield* sql`DELETE FROM sluice_usage_writers WHERE written_at < ${now - FORGET_AFTER}`;
    }
    const escaped = (yield* withinLimit(db, rows)).map(mapNames(escapeName));
    for (const some of Array.chunksOf(escaped, MAX_ROWS_PER_INSERT)) {
      yield* sql`
        INSERT INTO sluice_usage AS stored ${sql.insert(some)}
        ON CONFLICT (day, tenant, upstream, model) DO UPDATE SET ${sql.literal(SUMS)}`;
    }
  },
  (work, db) => db.sql.withTransaction(work),
);

/** Merges the rows that their tenant's day has no room for. */
const withinLimit = Effect.fnUntraced(
  function* ({ sql, inList }: Database, rows: ReadonlyArray<UsageRow>) {
    const days = [...new Set(rows.map(({ day }) => day))];
    const tenants = [...new Set(rows.map(({ tenant }) => escapeName(tenant)))];
    const stored = yield* sql<UsageRow>`
      SELECT * FROM sluice_usage WHERE day ${inList(days)} AND tenant ${inList(tenants)}`;
    const all = new UsageSums(stored.map(mapNames(unescapeName)));
    return new UsageSums(rows.map((row) => ({ ...row, ...all.add(row, row) }))).rows();
  },
);

export const read = Effect.fnUntraced(
  function* (db: Database, { from, to, tenant }: UsageQuery, writer = ""): QueryGen<StoredUsage> {
    const { sql } = db;
    yield* db.lock(LOCK, "shared");
    const rows = yield* sql<UsageRow>`
      SELECT * FROM sluice_usage WHERE day >= ${from} AND day <= ${to}
      ${tenant === undefined ? sql.literal("") : sql`AND tenant = ${escapeName(tenant)}`}`;
    const [noted] = yield* sql<{ last_batch: number }>`
      SELECT last_batch FROM sluice_usage_writers WHERE id = ${writer}`;
    return { rows: rows.map(mapNames(unescapeName)), sequence: noted?.last_batch ?? 0 };
  },
  (work, db) => db.withReadTransaction(work),
);
