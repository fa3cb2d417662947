// /readyz on a store that answers reads and refuses writes.
import { rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { range } from "../store/support.ts";
import { startWithModel } from "../support/gateway.ts";
import { noiseBytes } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { launch, listening, ROOT, scratchFolder } from "../support/process.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

async function readiness({ url }) {
  const http = await fetch(`${url}/readyz`);
  const body = await http.json();
  return `${http.status} ${body.error?.message ?? body.status}`;
}

const READY = "200 ok";
const FULL = "503 The store cannot be written: its disk is full.";
const READ_ONLY = "503 The store cannot be written: its database is read-only.";

/** Runs the command on a disk of 8 MiB that only it has mounted. */
async function startOnSmallDisk() {
  const folder = scratchFolder();
  const gateway = await listening(launch("unshare", [
    ...[
      "--map-root-user",
      "--mount",
      "sh",
      "-c",
      'mount -t tmpfs -o size=8m none "$0" && exec "$@"',
    ],
    ...[folder, process.execPath, join(ROOT, "dist/cli/main.js"), "serve", "--port", "0"],
    ...["--store", `sqlite:${folder}/sluice.db`, "--upstream", (await startModel(() => DONE)).url],
  ], { cwd: scratchFolder() }));
  const filler = `/proc/${gateway.child.pid}/root${folder}/filler`;
  return {
    gateway,
    fill(bytesLeft = 0) {
      expect(() => writeFileSync(filler, Buffer.alloc(2 ** 23))).toThrow("ENOSPC");
      truncateSync(filler, statSync(filler).size - bytesLeft);
    },
    free: () => rmSync(filler),
  };
}

const textOf = (bytes) => noiseBytes(bytes / 2, bytes).toString("hex");

test("a full disk is reported before any request fails, and until there is room", async () => {
  const { gateway, fill, free } = await startOnSmallDisk();
  const { id } = await gateway.create();
  expect(await readiness(gateway)).toBe(READY);
  fill();
  await expect.poll(() => readiness(gateway)).toBe(FULL);
  expect(await gateway.refused()).toMatchObject({ status: 503, code: "store_unavailable" });
  expect((await fetch(`${gateway.url}/v1/responses/${id}`)).status).toBe(200);
  free();
  await expect.poll(() => readiness(gateway)).toBe(READY);
  await gateway.create({ previous_response_id: id });
});

test("a disk with room for a small row, and not for a response, is full", async () => {
  const { gateway, fill, free } = await startOnSmallDisk();
  fill(100_000);
  expect(await gateway.refused({ input: textOf(200_000) })).toMatchObject({ status: 503 });
  expect(await readiness(gateway)).toBe(FULL);
  free();
  await expect.poll(() => readiness(gateway)).toBe(READY);
});

test("one request that is larger than the disk leaves the gateway ready", async () => {
  const { gateway } = await startOnSmallDisk();
  const http = await fetch(`${gateway.url}/v1/conversations`, {
    method: "POST",
    body: JSON.stringify({ items: [{ role: "user", content: textOf(9_000_000) }] }),
  });
  expect(http.status).toBe(503);
  expect(await readiness(gateway)).toBe(READY);
  await gateway.create();
});

test("a PostgreSQL that turns read-only is reported until it takes writes again", async () => {
  const store = await postgres.newDatabase();
  const { gateway } = await startWithModel(() => DONE, { store });
  const setReadOnly = async (value) => {
    await postgres.psql(store, `ALTER SYSTEM SET default_transaction_read_only = ${value}`);
    await postgres.psql(store, "SELECT pg_reload_conf()");
  };
  expect(await readiness(gateway)).toBe(READY);
  await setReadOnly("on");
  await expect.poll(() => readiness(gateway)).toBe(READ_ONLY);
  await setReadOnly("off");
  await expect.poll(() => readiness(gateway)).toBe(READY);
  await gateway.create();
});

test("a gateway that starts on a standby serves reads, and is ready once it is promoted", async () => {
  const store = await postgres.newDatabase();
  const { id } = await (await startWithModel(() => DONE, { store })).gateway.create();
  await postgres.stop();
  postgres.writeFile("data/standby.signal", "");
  await postgres.start();
  const { gateway } = await startWithModel(() => DONE, { store });
  expect(await readiness(gateway)).toBe(READ_ONLY);
  expect((await fetch(`${gateway.url}/v1/responses/${id}`)).status).toBe(200);
  await postgres.psql(store, "SELECT pg_promote()");
  await expect.poll(() => readiness(gateway)).toBe(READY);
  await gateway.create({ previous_response_id: id });
});

test("connections that stay read-only after their database has changed are replaced", async () => {
  const store = await postgres.newDatabase();
  await (await startWithModel([], { store })).gateway.stop();
  const { pathname } = new URL(store);
  const alter = (change) =>
    postgres.psql(
      store.replace(pathname, "/postgres"),
      `ALTER DATABASE ${pathname.slice(1)} ${change}`,
    );
  await alter("SET default_transaction_read_only = on");
  const { gateway } = await startWithModel([], { store });
  expect(await readiness(gateway)).toBe(READ_ONLY);
  await alter("RESET ALL");
  await expect.poll(() => readiness(gateway), { timeout: 100_000, interval: 500 }).toBe(READY);
}, 120_000);

test("however often it is polled, it writes at most once a second", async () => {
  const store = await postgres.newDatabase();
  const { gateway } = await startWithModel([], { store });
  await postgres.psql(
    store,
    `CREATE TABLE writes ();
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN INSERT INTO writes DEFAULT VALUES; RETURN NULL; END';
    CREATE TRIGGER note AFTER INSERT ON sluice_meta EXECUTE FUNCTION note()`,
  );
  const start = Date.now();
  for (let i = 0; i < 20; i++) await Promise.all(range(20).map(() => readiness(gateway)));
  const seconds = (Date.now() - start) / 1000;
  const writes = Number(await postgres.psql(store, "SELECT COUNT(*) FROM writes"));
  expect(writes).toBeGreaterThan(0);
  expect(writes).toBeLessThanOrEqual(seconds + 1);
});
