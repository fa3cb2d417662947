// Another program holds the write lock of the store's file. The gateway shares this thread with the
// test, so a test could not go on, and release the lock, while the gateway blocked.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Duration, Effect } from "effect";
import { expect, test } from "vitest";
import { removeExpired } from "../../src/services/store/sql/expiry.ts";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { launch, ROOT } from "../support/process.ts";
import { loadDump } from "./formats.ts";
import {
  approvalRequest,
  begin,
  contentsOf,
  HOUR,
  NO_ROWS,
  openDatabase,
  range,
  sqliteUrl,
  storeTurn,
  travel,
  userItem,
} from "./support.ts";

const HOLDER = `
  const db = new (require("libsql"))(process.argv[1], { timeout: 20000 });
  db.exec(process.argv[2]);
  console.log("held");
  process.stdin.resume().on("end", () => db.exec("COMMIT"));`;

/** Starts a process that holds a transaction open. Returns a function that ends it. */
async function holdLock(url, sql = "BEGIN IMMEDIATE") {
  const { child, exited } = launch(process.execPath, ["-e", HOLDER, url.slice(7), sql], {
    cwd: ROOT,
  });
  await once(child.stdout, "data");
  return async () => {
    child.stdin.end();
    expect(await exited).toBe(0);
  };
}

const isWaiting = (promise) => Promise.race([promise.then(() => false), sleep(100, true)]);

test("probes and reads are answered while writes wait, and the writes then succeed", async () => {
  const store = sqliteUrl();
  const { gateway } = await startWithModel(() => DONE, { store });
  const { id } = await gateway.create();
  const release = await holdLock(store);
  const writes = Promise.all(range(20).map(() => gateway.create({ previous_response_id: id })));
  expect(await isWaiting(writes)).toBe(true);
  for (const path of ["healthz", `v1/responses/${id}`, `v1/responses/${id}/input_items`]) {
    expect((await fetch(`${gateway.url}/${path}`)).status, path).toBe(200);
  }
  await gateway.create({ store: false, previous_response_id: id });
  await release();
  expect((await writes).map(({ status }) => status)).toEqual(Array(20).fill("completed"));
});

test("/readyz names the lock for as long as it is held", async () => {
  const store = sqliteUrl();
  const { gateway } = await startWithModel([], { store });
  const readiness = async () => (await fetch(`${gateway.url}/readyz`)).text();
  const release = await holdLock(store);
  await expect.poll(readiness).toContain("another program has locked its database");
  await release();
  await expect.poll(readiness).toBe('{"status":"ok"}');
});

test("no read of the store needs the write lock", async () => {
  const url = sqliteUrl();
  const store = (await (await openDatabase(url)).openStore()).forTenant("alice");
  await storeTurn(store, "a");
  await store.conversations.create("conv_1", {}, [userItem("hello")]);
  await store.approvals.issue([approvalRequest("mcpr_1")], "a");
  const page = { limit: 10, order: "asc" };
  const readAll = async () =>
    Promise.all([
      store.responses.get("a"),
      store.responses.list(10),
      store.responses.history("a"),
      store.responses.inputItems("a", page),
      store.responses.measure("a"),
      store.events.read("a", -1),
      store.events.measure("a"),
      store.conversations.get("conv_1"),
      store.conversations.history("conv_1"),
      store.conversations.items("conv_1", page),
      store.conversations.item("conv_1", "msg_none"),
      store.approvals.find(["mcpr_1"]),
      store.findItems(["msg_a"]),
      store.findMedia(["media_none"]),
    ]);
  const unlocked = await readAll();
  await holdLock(url);
  expect(await readAll()).toEqual(unlocked);
});

test("writes that give up name the cause, and the next ones succeed at once", async () => {
  const url = sqliteUrl();
  const store = (await (await openDatabase(url)).openStore()).forTenant("alice");
  await begin(store, "running");
  await store.conversations.create("conv_1", {}, []);
  const release = await holdLock(url);
  // Some of these are transactions, and some are single statements.
  const writeAll = () => [
    store.responses.renew("running"),
    store.events.requestCancel("running"),
    store.conversations.update("conv_1", { a: "b" }),
    store.conversations.addItems("conv_1", [userItem("once")]),
    storeTurn(store, "a"),
  ];
  const errors = await Promise.all(writeAll().map((write) => write.catch((error) => error)));
  expect(errors.map(({ message }) => message))
    .toEqual(Array(5).fill("The store failed: database is locked."));
  await release();
  await storeTurn(store, "b");
  await Promise.all(writeAll());
  const other = (await (await openDatabase(url)).openStore()).forTenant("alice");
  expect(contentsOf(await other.conversations.history("conv_1"))).toEqual(["once"]);
});

test("a statement that fails for another reason leaves the connection usable", async () => {
  const url = sqliteUrl();
  const [one, other] = [await openDatabase(url), await openDatabase(url)];
  await one.query("CREATE TABLE t (n INTEGER PRIMARY KEY)");
  const insert = ({ query }, n) => query("INSERT INTO t VALUES (?) RETURNING n", [n]);
  await insert(one, 1);
  await expect(insert(one, 1)).rejects.toMatchObject({ _tag: "SqlError" });
  await insert(other, 2);
  await one.query("DELETE FROM t WHERE n = 1");
  expect(await other.query("SELECT n FROM t")).toEqual([{ n: 2 }]);
});

test.each([
  ["creating the tables", () => {}, "BEGIN EXCLUSIVE"],
  ["a migration", async (url) => {
    const { query } = await loadDump(url, "v1");
    await query("DELETE FROM sluice_meta WHERE name = 'seal_key'");
  }, "BEGIN IMMEDIATE"],
])("%s waits for the lock", async (_, prepare, sql) => {
  const store = sqliteUrl();
  await prepare(store);
  const release = await holdLock(store, sql);
  const starting = startWithModel(() => DONE, { store });
  await sleep(500);
  expect(await isWaiting(starting)).toBe(true);
  await release();
  expect((await (await starting).gateway.create()).status).toBe("completed");
});

test("expiry waits for the lock", async () => {
  const url = sqliteUrl();
  const { db, rows, openStore } = await openDatabase(url);
  await storeTurn((await openStore()).forTenant("alice"), "old");
  travel(2 * HOUR);
  const release = await holdLock(url);
  const sweep = Effect.runPromise(removeExpired(db, Duration.hours(1)));
  expect(await isWaiting(sweep)).toBe(true);
  await release();
  await sweep;
  expect(await rows()).toEqual(NO_ROWS);
});

test("a reader that blocks checkpoints, as a backup does, delays no write", async () => {
  const url = sqliteUrl();
  const store = (await (await openDatabase(url)).openStore()).forTenant("alice");
  await holdLock(url, "BEGIN; SELECT COUNT(*) FROM sluice_responses");
  // Together these pass the 4 MB of log at which SQLite tries a checkpoint.
  for (const i of range(6)) {
    await storeTurn(store, `r${i}`, { input: [userItem(`${i} `.repeat(5e5))] });
  }
  expect(await store.responses.list(10)).toHaveLength(6);
});
