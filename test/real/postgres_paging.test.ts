import { testPaging } from "../store/paging.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

/** A connection reports what it has read by the time it ends. */
async function afterRestart(url, sql) {
  await postgres.stop();
  await postgres.start();
  return postgres.psql(url, sql);
}

testPaging(postgres.newDatabase, async (url, { openStore }, work) => {
  const store = (await openStore()).forTenant("alice");
  await afterRestart(url, "SELECT pg_stat_reset()");
  await work(store);
  const read = `
    SELECT seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
    FROM pg_stat_user_tables t WHERE relname = 'sluice_links'`;
  return Number(await afterRestart(url, read));
});
