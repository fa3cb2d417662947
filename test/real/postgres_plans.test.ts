import { expect, test } from "vitest";
import { openDatabase, storeTurn } from "../store/support.ts";
import { runEveryOperation } from "../store/workload.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

const OTHERS = 5000;

/** Rows that the workload has no reason to read. */
const manyRowsOf = (tenant) =>
  Object.entries({
    "items (tenant, key, issued, body)": "k, 0, '{}'",
    "links (tenant, key, parent, place, item_id, item_key)": "k, md5(k), 1, k, k",
    "blobs (tenant, hash, bytes)": "k, ''",
    "media (tenant, id, owner, mime_type, hash)": "k, k, '', k",
    "responses (tenant, id, created_at, cancelling, tail, inputs, title, rounds, body)":
      "k, 1, 0, k, 0, '', '', ''",
    "conversations (tenant, id, created_at, updated_at, tail, metadata)": "k, 1, 1, k, ''",
    "events (tenant, response_id, last_number, batch)": "k, 0, ''",
    "approvals (tenant, id, response_id, request)": "k, k, ''",
    "requests": "k, k, k, 'Ended', k, 0, 0, 1, 1e15, k",
    "request_entries": "k, k, ''",
    "request_events": "k, k, 0, ''",
    "files": "k, 1, 1e15, 0, 'user_data', k",
    "answers": "k, k, k, '[]'",
  }).map(([table, values]) =>
    `INSERT INTO sluice_${table} SELECT '${tenant}', ${values}
      FROM (SELECT md5(n::text) AS k FROM generate_series(1, ${OTHERS}) n) keys;`
  ).join("");

// The planner goes by statistics, which are missing or stale whenever a store grows quickly.
test.each([
  ["no statistics", manyRowsOf("alice")],
  ["statistics from when it was nearly empty", `VACUUM ANALYZE|${manyRowsOf("alice")}`],
  ["statistics that do not know the tenant", `${manyRowsOf("bob")}|ANALYZE|${manyRowsOf("alice")}`],
  ["fresh statistics", `${manyRowsOf("alice")}|ANALYZE`],
])("with %s, no operation reads rows that are not its own", async (_, steps) => {
  const url = await postgres.newDatabase();
  const store = (await (await openDatabase(url)).openStore()).forTenant("alice");
  await storeTurn(store, "first");
  for (const step of steps.split("|")) await postgres.psql(url, step);

  // A connection reports what it has read by the time it ends.
  const afterRestart = async (sql) => {
    await postgres.stop();
    await postgres.start();
    return postgres.psql(url, sql);
  };
  await afterRestart("SELECT pg_stat_reset()");
  await runEveryOperation(store);
  const read = await afterRestart(`
    SELECT json_object_agg(relname, seq_tup_read +
      (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid))
    FROM pg_stat_user_tables t`);

  const counts = JSON.parse(read);
  expect(counts.sluice_links).toBeGreaterThan(0);
  expect(Math.max(...Object.values(counts)), read).toBeLessThan(OTHERS / 5);
});
