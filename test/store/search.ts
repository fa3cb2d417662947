// The console's filters and search, which must work alike on every database.
import { expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { inspectorOf, keeping } from "../support/inspector.ts";
import { DONE } from "../support/mcp.ts";
import { heldTurn, refusal } from "../support/model.ts";
import { openDatabase, range } from "./support.ts";

const script = ({ messages }) =>
  ({ Bad: refusal(400, "No."), Slow: heldTurn("So", "").turn })[messages[0].content] ?? DONE;

export function testSearch(newUrl) {
  const start = async () => {
    const { openStore, query } = await openDatabase(await newUrl());
    const { options } = await openStore();
    const { gateway } = await startWithModel(script, { ...keeping(), options });
    return { gateway, query, ...inspectorOf(gateway) };
  };

  test("a search takes its text literally, in any case and script", async () => {
    const { gateway, titles } = await start();
    const all = ["100% sure", "snake_case", "snakeXcase", `It's "so" \\ \0`, "ÉTÉ Straße", "ΟΔΟΣΤ"];
    for (const input of all) await gateway.create({ input });
    const searches = {
      "%": [0],
      "e_c": [1],
      "SNAKE": [2, 1],
      "'": [3],
      '"so" \\ \0': [3],
      "strasse e\u0301té": [4],
      "οδος": [5],
      "' OR 1=1 --": [],
      ".*": [],
    };
    for (const [q, found] of Object.entries(searches)) {
      expect(await titles({ q }), q).toEqual(found.map((at) => all[at]));
    }
  });

  test("filters and a search combine", async () => {
    const { gateway, titles, read, page } = await start();
    await gateway.refused({ input: "Bad", model: "a" });
    await gateway.refused({ input: "Bad", model: "ab", store: false });
    const { id } = await gateway.create({ input: "Good", model: "a" });
    await gateway.create({ input: "Slow", model: "a", background: true });
    await expect.poll(() => titles({ status: "failed" })).toEqual(["Bad", "Bad"]);
    expect(await titles({ status: "running" })).toEqual(["Slow"]);
    expect(await titles({ model: "a" })).toEqual(["Slow", "Good", "Bad"]);
    expect(await titles({ model: "ab", status: "failed", q: "bad" })).toEqual(["Bad"]);
    for (const q of [` ${id} `, id.slice(-10).toUpperCase()]) {
      expect(await titles({ q })).toEqual(["Good"]);
    }
    expect(await titles({ q: id, status: "failed" })).toEqual([]);
    expect(await read("response_models")).toEqual(["a", "ab"]);
    expect((await page({ status: "odd" })).error.param).toBe("status");
    expect((await page({ q: "x".repeat(201) })).error.param).toBe("q");
  });

  test("the pages of a search hold each match once, stored or not", async () => {
    const { gateway, page } = await start();
    for (const i of range(66)) {
      await gateway.create({ input: `${i % 2 ? "Odd" : "Even"} ${i}`, store: i % 3 > 0 });
    }
    const first = await page({ q: "odd" });
    const second = await page({ q: "odd", after: first.next });
    expect([first, second].map(({ responses }) => responses.length)).toEqual([30, 3]);
    expect([...first.responses, ...second.responses].map(({ title }) => title))
      .toEqual(range(33).map((i) => `Odd ${65 - 2 * i}`));
    expect([first.searchedTo, second.next]).toEqual([undefined, undefined]);
  });

  test("a search of a large store stops, and goes on from there", async () => {
    const { query, page, titles } = await start();
    // They have no `list_fields`, as in a store of the first format.
    await query(`
      WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 21000)
      INSERT INTO sluice_responses (tenant, id, created_at, cancelling, inputs, title, rounds, body)
      SELECT 'default', 'resp_' || i, i, 0, 0, '"Ask ' || i || '."', '[]', '{"status":"completed"}'
      FROM n`);
    const first = await page({ q: "nowhere" });
    expect(first).toMatchObject({ responses: [], searchedTo: 970 });
    expect(await titles({ q: "ask 777.", after: first.next })).toEqual(["Ask 777."]);
    expect(await titles({ q: "resp_7" })).toEqual(["Ask 7."]);
  });
}
