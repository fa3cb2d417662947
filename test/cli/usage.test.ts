import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { loadDump } from "../store/formats.ts";
import { openDatabase, promisify, sqliteUrl } from "../store/support.ts";
import { startModel } from "../support/model.ts";
import { costing, rowOf } from "../usage/support.ts";
import { finished } from "./support.ts";

const MARCH = ["--from", "2026-03-01", "--to", "2026-03-31"];

const ROWS = [
  rowOf({ input_tokens: 1_204_310, output_tokens: 52, model_calls: 3 }),
  rowOf({ tenant: "bob", model: "\x1b[2J\n", input_tokens: 20, tool_calls: 1 }),
  rowOf({ day: "2026-04-01", input_tokens: 1 }),
];

async function storeWith(rows) {
  const store = sqliteUrl();
  const { service } = await (await openDatabase(store)).openStore();
  await promisify(service.usage).add({ writer: "w", sequence: 1, rows });
  return store;
}

test("the table has every tenant, and names cannot control the terminal", async () => {
  expect(await finished(["usage", ...MARCH], { store: await storeWith(ROWS) })).toEqual({
    code: 0,
    stderr: "",
    stdout: String.raw`
DAY         TENANT  UPSTREAM  MODEL                INPUT  CACHED  OUTPUT  REASONING  CALLS  ESTIMATED  TOOLS
2026-03-01  ann     local     m                1,204,310       0      52          0      3          0      0
2026-03-01  bob     local     \u001b[2J\u000a         20       0       0          0      0          0      1
Total                                          1,204,330       0      52          0      3          0      1
`.trimStart(),
  });
});

test("--json and --tenant give one tenant's rows, and no rows are no error", async () => {
  const config = { store: await storeWith(ROWS) };
  const { stdout } = await finished(["usage", "--json", "--tenant", "bob", ...MARCH], config);
  expect(JSON.parse(stdout)).toMatchObject({ data: [ROWS[1]], total: { input_tokens: 20 } });
  expect(await finished(["usage", "--tenant", "eve", ...MARCH], config))
    .toEqual({ code: 0, stdout: "", stderr: expect.stringContaining("no usage by 'eve'") });
});

test("it needs none of the config's secrets", async () => {
  const config = { store: await storeWith(ROWS), apiKeys: { ann: "${NOT_SET_ANYWHERE}" } };
  const { stdout } = await finished(["usage", "--json", ...MARCH], config);
  expect(JSON.parse(stdout).data).toEqual(ROWS.slice(0, 2));
});

test("sluice run leaves its usage in the store", async () => {
  const { url } = await startModel([costing(30, 4)]);
  const config = { store: sqliteUrl(), upstreams: { local: { url } } };
  await finished(["run", "hi"], config);
  expect(JSON.parse((await finished(["usage", "--json"], config)).stdout).data)
    .toMatchObject([{ tenant: "default", input_tokens: 30, output_tokens: 4 }]);
});

test.each([
  [["--store", "memory"], /memory cannot be read from outside/],
  [["--from", "March"], /--from: expected a date/],
  [["--from", "2026-03-02", "--to", "2026-03-01"], /after the last day/],
])("%j is refused", async (flags, message) => {
  expect(await finished(["usage", ...flags]))
    .toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(message) });
});

test("it neither creates a store nor upgrades one", async () => {
  const store = sqliteUrl();
  expect((await finished(["usage"], { store })).stderr).toMatch(/does not exist/);
  expect(existsSync(store.slice("sqlite:".length))).toBe(false);
  await openDatabase(store);
  expect((await finished(["usage"], { store })).stderr).toMatch(/no Sluice has used it/);
  const { query } = await loadDump(store, "v1");
  expect((await finished(["usage"], { store })).stderr).toMatch(/serve will upgrade it/);
  expect(await query("SELECT value FROM sluice_meta WHERE name = 'format'"))
    .toEqual([{ value: "1" }]);
});
