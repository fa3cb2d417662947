import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { DUMPS, FOLDER, loadDump, testEveryFormat } from "./formats.ts";
import { dumpOf, fillStore, schemaOf } from "./make_dump.ts";
import { openDatabase, sqliteUrl } from "./support.ts";

testEveryFormat(sqliteUrl);

test.each(DUMPS)("format %s migrates to the schema of a new store", async (name) => {
  const [old, fresh] = [await loadDump("memory", name), await openDatabase("memory")];
  await Promise.all([old.openStore(), fresh.openStore()]);
  expect(await schemaOf(old)).toEqual(await schemaOf(fresh));
});

// `npm run dump-format` has this test write the dump.
test("today's format has a dump", async () => {
  const url = sqliteUrl();
  const given = await fillStore(url);
  const database = await openDatabase(url);
  const [{ value }] = await database.query("SELECT value FROM sluice_meta WHERE name = 'format'");
  if (!process.env.WRITE_DUMP) return expect(DUMPS).toContain(`v${value}`);
  writeFileSync(`${FOLDER}v${value}.sql`, await dumpOf(database));
  writeFileSync(`${FOLDER}v${value}.json`, `${JSON.stringify(given, null, 2)}\n`);
});
