import { expect, test } from "vitest";
import { totalOf, UsageSums } from "../../../src/domain/usage.ts";
import { rowOf } from "../../usage/support.ts";
import { promisify, range } from "../support.ts";

const MARCH = { from: "2026-03-01", to: "2026-03-31" };

export function usageContract(open) {
  async function openTable() {
    const table = promisify((await open()).service.usage);
    const rows = async (query) =>
      new UsageSums((await table.read({ ...MARCH, ...query })).rows).rows();
    const add = (writer, rows, sequence = 1) => table.add({ writer, sequence, rows });
    return { table, rows, add };
  }

  test("writers add to the same rows at once, and sums pass 2^31", async () => {
    const { add, rows } = await openTable();
    const batch = ["a", "b"].map((model) => rowOf({ model, input_tokens: 2 ** 31 + 1 }));
    await Promise.all(range(10).map((i) => add(`w${i}`, i % 2 ? batch : batch.toReversed())));
    expect(await rows()).toEqual(batch.map((row) => ({ ...row, input_tokens: 21_474_836_490 })));
  });

  test("a batch that is added again counts once, and a read says which it includes", async () => {
    const { table, add } = await openTable();
    for (const sequence of [1, 1, 2, 1, 2]) await add("w", [rowOf({ tool_calls: 1 })], sequence);
    expect(await table.read(MARCH, "w")).toEqual({ rows: [rowOf({ tool_calls: 2 })], sequence: 2 });
    expect(await table.read(MARCH, "other")).toMatchObject({ sequence: 0 });
  });

  test("a read has only its days and its tenant", async () => {
    const { add, rows } = await openTable();
    const days = ["2026-02-28", "2026-03-01", "2026-03-31", "2026-04-01"];
    await add("w", [...days.map((day) => rowOf({ day })), rowOf({ tenant: "bob" })]);
    expect((await rows({ tenant: "ann" })).map(({ day }) => day)).toEqual(days.slice(1, 3));
    expect(await rows()).toHaveLength(3);
  });

  test("any name comes back as it was, and a long one is cut", async () => {
    const { add, rows } = await openTable();
    const names = ["\0", '"\\u0000', "'; --", "\uD800", "\uD801"];
    const batch = names.map((name) => rowOf({ tenant: name, upstream: name, model: name }));
    await add("w", [...batch, rowOf({ model: "\0".repeat(100_000) })]);
    for (const row of batch) expect(await rows({ tenant: row.tenant })).toEqual([row]);
    expect(await rows({ tenant: "ann" })).toEqual([rowOf({ model: `${"\0".repeat(200)}…` })]);
  });

  test("a tenant's day has 100 named rows, and its other models share one", async () => {
    const { add, rows } = await openTable();
    const batch = (prefix) => range(70).map((i) => rowOf({ model: prefix + i, model_calls: 1 }));
    await Promise.all(["a", "b", "c"].map((writer) => add(writer, batch(writer))));
    await add("d", range(300).map((i) => rowOf({ tenant: `t${i}` })));
    const own = await rows({ tenant: "ann" });
    expect([own.length, totalOf(own).model_calls]).toEqual([101, 210]);
    expect(own[0]).toMatchObject({ model: "(other)", model_calls: 110 });
    expect((await rows()).filter(({ model }) => model === "m")).toHaveLength(300);
  });
}
