import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, test } from "@effect/vitest";
import { Duration, Effect, Schedule, TestClock, TestContext } from "effect";
import * as Statement from "@effect/sql/Statement";
import { NO_HISTORY } from "../../src/domain/conversation/history.ts";
import { makeStore } from "../../src/services/store/sql/sql_store.ts";
import { Store } from "../../src/services/store/store.ts";
import { startGateway, startWithModel } from "../support/gateway.ts";
import { noiseBytes } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { listening, scratchFolder, sluice } from "../support/process.ts";
import { testLayer } from "../support/stages.ts";
import {
  begin,
  NO_ROWS,
  openDatabase,
  promisify,
  range,
  sqliteUrl,
  storeFile,
  storeTurn,
  userItem,
} from "./support.ts";
import { runEveryOperation } from "./workload.ts";

const fileOf = (url) => url.slice("sqlite:".length);

/** A tenant's store, and each statement that it has run. */
async function spiedStore() {
  const database = await openDatabase("memory");
  const { service } = await database.openStore({ maxSize: Infinity });
  const statements = [];
  const note = (statement) => Effect.sync(() => (statements.push(statement.compile()), statement));
  const store = promisify(service.forTenant("alice"), Statement.withTransformer(note));
  return { ...database, store, statements };
}

test("every query finds its rows by key, and each list by its own index", async () => {
  const { store, statements, query } = await spiedStore();
  await runEveryOperation(store);
  const steps = new Set();
  for (const [text, params] of new Map(statements)) {
    for (const { detail } of await query(`EXPLAIN QUERY PLAN ${text}`, params)) steps.add(detail);
  }
  const reads = [...steps].filter((step) => /^(SCAN|SEARCH) /.test(step));
  const byKey = /^SEARCH \w+ USING (COVERING )?INDEX \w+ \(\w+=\? AND \w+=\?/;
  const ofNoTable = /^SCAN (chain|walk|freed|found|json_each|pragma_\w+|\d* ?CONSTANT ROWS?)\b/;
  expect(reads.filter((step) => byKey.test(step)).length).toBeGreaterThan(10);
  expect(reads.filter((step) => !byKey.test(step) && !ofNoTable.test(step))).toEqual([
    "SEARCH sluice_responses USING INDEX sluice_responses_listed " +
    "(tenant=? AND created_at>? AND (created_at,id)<(?,?))",
    "SEARCH sluice_files USING INDEX sluice_files_listed (tenant=? AND (created_at,id)>(?,?))",
    "SEARCH sluice_files USING INDEX sluice_files_listed (tenant=? AND (created_at,id)<(?,?))",
  ]);
});

test("a long chain is loaded in as many queries as a short one", async () => {
  const { store, statements } = await spiedStore();
  for (const i of range(60)) await storeTurn(store, `r${i}`, { after: i && `r${i - 1}` });
  const queriesFor = async (id) => {
    statements.length = 0;
    return [(await store.responses.history(id)).items.length, statements.length];
  };
  expect([await queriesFor("r1"), await queriesFor("r59")]).toEqual([[4, 2], [120, 2]]);
});

test("a turn does not read the keys that the turn before it has listed or written", async () => {
  const { store, statements } = await spiedStore();
  const list = (id) => store.responses.history(id, "keys");
  await storeTurn(store, "r0");
  for (const i of range(3)) await storeTurn(store, `r${i + 1}`, { inherited: await list(`r${i}`) });
  statements.length = 0;
  expect([(await list("r3")).items.length, statements.length]).toEqual([8, 1]);
});

test("a large commit that fails gives its cause, and is rolled back", async () => {
  const { openStore, query, rows } = await openDatabase(sqliteUrl());
  const store = (await openStore()).forTenant("alice");
  // Only a commit checks a deferred constraint.
  await query("PRAGMA foreign_keys = ON");
  await query("CREATE TABLE t (a PRIMARY KEY, b REFERENCES t DEFERRABLE INITIALLY DEFERRED)");
  await query(
    "CREATE TRIGGER g AFTER INSERT ON sluice_files BEGIN INSERT INTO t VALUES (1, 2); END",
  );
  const bytes = Buffer.alloc(5_000_000);
  await expect(storeFile(store, bytes)).rejects.toThrow(/FOREIGN KEY/);
  expect(await rows()).toEqual(NO_ROWS);
  await query("DROP TRIGGER g");
  await storeFile(store, bytes);
  expect(await rows()).toMatchObject({ files: 1, chunks: 3 });
});

test("a store in memory evicts its oldest responses, but never a running one", async () => {
  const { openStore, query } = await openDatabase("memory");
  const maxSize = 2 ** 20;
  const store = (await openStore({ maxSize })).forTenant("alice");
  await begin(store, "running");
  for (const i of range(60)) {
    await storeTurn(store, `r${i}`, { input: [userItem(noiseBytes(30_000, i).toString("hex"))] });
    const [{ used }] = await query(
      "SELECT page_count * page_size AS used FROM pragma_page_count, pragma_page_size",
    );
    expect(used).toBeLessThan(maxSize + 100_000);
  }
  const found = await Promise.all(range(60).map((i) => store.responses.get(`r${i}`)));
  expect(found[0]).toBeUndefined();
  expect(found.slice(-10)).not.toContain(undefined);
  expect(await store.responses.history("running")).toBe("Running");
});

test("a store in memory evicts the files that have expired, and then the oldest", async () => {
  const { openStore, rows } = await openDatabase("memory");
  const store = (await openStore({ maxSize: 2 ** 20 })).forTenant("alice");
  const add = async (seed, fields) =>
    (await storeFile(store, noiseBytes(300_000, seed), fields)).id;
  const stored = async (ids) => [...(await store.findMediaSizes(ids)).keys()].sort();
  const ids = [await add(0), await add(1, { expiresAt: 1 }), await add(2), await add(3)];
  expect(await stored(ids)).toEqual([ids[0], ids[2], ids[3]]);
  ids.push(await add(4));
  expect(await stored(ids)).toEqual(ids.slice(2));
  expect(await rows()).toMatchObject({ files: 3, blobs: 3 });
});

test("limits.memoryStore sets the size of a store in memory", async () => {
  const { gateway } = await startWithModel(() => DONE, { limits: { memoryStore: "400 KiB" } });
  const ids = [];
  for (const i of range(6)) ids.push((await gateway.create({ input: `${i} `.repeat(50_000) })).id);
  expect(await gateway.refused({ previous_response_id: ids[0] }))
    .toMatchObject({ code: "previous_response_not_found" });
  await gateway.create({ previous_response_id: ids[5] });
});

test("an open store keeps deleting what expires", async () => {
  const { db } = await openDatabase("memory");
  await Effect.gen(function* () {
    const { responses } = (yield* makeStore(db, { retention: Duration.minutes(3) })).forTenant(
      "alice",
    );
    yield* responses.begin({ response: { id: "a" }, inherited: NO_HISTORY, input: [] });
    yield* TestClock.adjust("2 minutes");
    expect(yield* responses.get("a")).toBeDefined();
    yield* Effect.zipRight(TestClock.adjust("1 minute"), responses.get("a")).pipe(
      Effect.repeat({ while: Boolean, schedule: Schedule.recurs(5) }),
    );
    expect(yield* responses.get("a")).toBeUndefined();
  }).pipe(Effect.scoped, Effect.provide(TestContext.TestContext), Effect.runPromise);
});

test("an embedder's own transaction does not capture the store's queries", async () => {
  const [theirs, ours] = [await openDatabase("memory"), await openDatabase("memory")];
  const { conversations } = (await ours.openStore()).service.forTenant("alice");
  await Effect.runPromise(theirs.db.sql.withTransaction(conversations.create("conv_1", {}, [])));
  expect((await ours.rows()).conversations).toBe(1);
});

test("the file is private, and keeps no trace of what was deleted", async () => {
  const store = sqliteUrl();
  const { gateway } = await startWithModel(() => DONE, { store });
  await gateway.create({ input: "a kept remark" });
  const { id } = await gateway.create({ input: "a regretted remark. ".repeat(2000) });
  await gateway.create({ input: "a later remark. ".repeat(500) });
  await fetch(`${gateway.url}/v1/responses/${id}`, { method: "DELETE" });
  for (const end of ["", "-wal"]) expect(statSync(fileOf(store) + end).mode & 0o77).toBe(0);
  await gateway.stop();
  const bytes = readFileSync(fileOf(store));
  expect(["a kept", "a regretted"].filter((text) => bytes.includes(text))).toEqual(["a kept"]);
});

test("a file that is not a database is named in the error, and not changed", async () => {
  const store = sqliteUrl();
  const text = "Not a database. ".repeat(100);
  writeFileSync(fileOf(store), text);
  await expect(startGateway({ store })).rejects
    .toThrow(`store: ${fileOf(store)} cannot be used: file is not a database`);
  expect(readFileSync(fileOf(store), "utf8")).toBe(text);
});

test.runIf(process.platform === "linux")("a folder that cannot be made is an error", async () => {
  await expect(startGateway({ store: "sqlite:/proc/no/such.db" })).rejects
    .toThrow("store: /proc/no/such.db cannot be used: ENOENT");
});

test("processes that start together share the default store, in the user's state folder", async () => {
  const env = { XDG_STATE_HOME: scratchFolder() };
  const args = ["serve", "--port", "0", "--upstream", (await startModel([])).url];
  const [one, other] = await Promise.all(range(2).map(() => listening(sluice(args, { env }))));
  const { id } = await (await fetch(`${one.url}/v1/conversations`, { method: "POST" })).json();
  expect((await fetch(`${other.url}/v1/conversations/${id}`)).status).toBe(200);
  expect(statSync(join(env.XDG_STATE_HOME, "sluice/sluice.db")).isFile()).toBe(true);
});

// A stream that an embedder drops after `dispose` still tries to store its response.
it.effect("a closed store fails with an error, and does not abort the process", () =>
  Effect.gen(function* () {
    const store = yield* Effect.provide(Store, testLayer());
    const error = yield* Effect.flip(store.forTenant("default").responses.get("resp_1"));
    expect(error._tag).toBe("StoreError");
  }));
