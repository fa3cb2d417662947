import { expect, test } from "vitest";
import { loadDump } from "./formats.ts";
import { begin, openDatabase, range, storeTurn, userItem } from "./support.ts";

const message = (id) => ({ item: { id, role: "user", content: id } });

/** Writes a conversation, and a response with that input, as format 1 did. */
async function writeInFormat1(url, length) {
  const database = await loadDump(url, "v1");
  const { query } = database;
  await query(`INSERT INTO sluice_items VALUES ('alice', 'i', 0, '{"role":"user"}', NULL)`);
  await query(`
    WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < ${length - 1})
    INSERT INTO sluice_links
    SELECT 'alice', 'k' || i, CASE WHEN i > 0 THEN 'k' || (i - 1) END, i, 'm' || i, 'i' FROM n`);
  const tail = `'k${length - 1}'`;
  await query(`INSERT INTO sluice_conversations VALUES ('alice', 'conv_1', 1, 1, ${tail}, '{}')`);
  await query(`
    INSERT INTO sluice_responses
    VALUES ('alice', 'r', 1, NULL, 0, ${tail}, ${length}, '""', '[]', '{}')`);
  return database;
}

/** Writes the same a few items at a time, as a real conversation grows. */
async function writeInSteps(url, length) {
  const database = await openDatabase(url);
  const store = (await database.openStore()).forTenant("alice");
  await store.conversations.create("conv_1", {}, []);
  for (let at = 0, step = 1; at < length; at += step, step = step % 37 + 1) {
    const ids = range(Math.min(step, length - at)).map((i) => `m${at + i}`);
    await store.conversations.addItems("conv_1", ids.map(message));
  }
  await storeTurn(store, "r", {
    inherited: await store.conversations.history("conv_1"),
    input: [],
  });
  return database;
}

/** The ids of a whole listing, read a page at a time. */
async function pageThrough(list, order, limit) {
  const ids = [];
  for (let page; page?.hasMore ?? true;) {
    page = await list({ order, limit, after: ids.at(-1) });
    ids.push(...page.items.map(({ id }) => id));
  }
  return ids;
}

const listingsOf = ({ conversations, responses }) => [
  (query) => conversations.items("conv_1", query),
  (query) => responses.inputItems("r", query),
];

/** `countRows(url, database, work)` gives how many nodes the store reads while `work` runs on it. */
export function testPaging(newUrl, countRows) {
  test.each([["today's format", writeInSteps], ["format 1", writeInFormat1]])(
    "in a store written in %s, a page costs about the same in a list ten times as long",
    async (_, write) => {
      const rowsPerPage = async (length) => {
        const url = await newUrl();
        const database = await write(url, length);
        await database.openStore();
        const ids = range(length).map((i) => `m${i}`);
        const rows = await countRows(url, database, async (store) => {
          for (const list of listingsOf(store)) {
            expect(await pageThrough(list, "asc", 50)).toEqual(ids);
            expect(await pageThrough(list, "desc", 50)).toEqual(ids.toReversed());
          }
        });
        return rows / (4 * length / 50);
      };
      const [short, long] = [await rowsPerPage(300), await rowsPerPage(3000)];
      expect(short).toBeGreaterThanOrEqual(50);
      expect(long).toBeLessThan(short * 1.6);
      expect(long).toBeLessThan(4 * 50);
    },
  );

  test("an id that many other lists use costs a page nothing more, and is no cursor here", async () => {
    const url = await newUrl();
    const database = await writeInSteps(url, 10);
    const store = (await database.openStore()).forTenant("alice");
    for (const i of range(200)) {
      await begin(store, `other${i}`, { input: [userItem(`${i}`), message("m5"), message("x")] });
    }
    const rows = await countRows(url, database, async ({ conversations }) => {
      const page = (after) => conversations.items("conv_1", { order: "asc", limit: 1, after });
      expect((await page("m5")).items).toMatchObject([{ id: "m6" }]);
      expect([await page("x"), await page("\0")]).toEqual(["UnknownAfter", "UnknownAfter"]);
    });
    expect(rows).toBeLessThan(50);
  });

  test("pages follow their own list through forks, deletions and repeated ids", async () => {
    const { openStore, query } = await openDatabase(await newUrl());
    const store = (await openStore()).forTenant("alice");
    const ids = range(70).map((i) => `m${i}`);
    await store.conversations.create("conv_1", {}, ids.map(message));
    await storeTurn(store, "r", { input: [...ids.slice(0, 33), "fork", "m3", "end"].map(message) });
    await store.conversations.removeItem("conv_1", "m17");
    const [items, inputs] = listingsOf(store);

    const check = async () => {
      for (const limit of [1, 7, 69, 100]) {
        const left = ids.filter((id) => id !== "m17");
        expect(await pageThrough(items, "asc", limit)).toEqual(left);
        expect(await pageThrough(items, "desc", limit)).toEqual(left.toReversed());
      }
      expect(await pageThrough(inputs, "asc", 1)).toEqual(["m0", "m1", "m2", "m3", "end"]);
      expect(await pageThrough(inputs, "desc", 1)).toEqual(["end", "m3", "m2", "m1", "m0"]);
      expect(await inputs({ order: "desc", limit: 1, after: "msg_r" })).toBe("UnknownAfter");
      expect(await store.conversations.item("conv_1", "m33")).toMatchObject({ content: "m33" });
      expect(await store.conversations.item("conv_1", "fork")).toBeUndefined();
    };
    await check();
    // A replica of the release before may still be adding nodes, which have no skips.
    await query("UPDATE sluice_links SET skip = NULL WHERE place % 3 = 0");
    await check();
  });
}
