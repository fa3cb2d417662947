import { Duration, Redacted } from "effect";
import { expect, test } from "vitest";
import {
  approvalRequest,
  begin,
  contentsOf,
  HOUR,
  imageItem,
  NO_ROWS,
  range,
  storeTurn,
  travel,
  userItem,
} from "../support.ts";

// A store deletes expired data when it opens, so these tests reopen it after moving the date on.
export function retentionContract(open) {
  test("without retention only the approvals of unstored responses expire", async () => {
    const { store, rows, openStore } = await open();
    await storeTurn(store, "a");
    await store.conversations.create("conv_1", {}, [userItem("hello")]);
    await store.approvals.issue([approvalRequest("stored")], "a");
    await store.approvals.issue([approvalRequest("unstored")]);
    const before = await rows();
    const findable = async () => [...(await store.approvals.find(["stored", "unstored"])).keys()];

    travel(23 * HOUR);
    expect(await findable()).toHaveLength(2);
    travel(2 * HOUR);
    expect(await findable()).toEqual(["stored"]);
    travel(10_000 * HOUR);
    await openStore();
    await expect.poll(rows).toEqual({ ...before, approvals: 1 });
  });

  test("retention deletes old data, but keeps what newer and running responses need", async () => {
    const { store, rows, openStore } = await open();
    const retention = Duration.hours(10);
    await storeTurn(store, "parent");
    for (const i of range(105)) {
      await storeTurn(store, `old${i}`, { input: i % 50 ? [] : [imageItem(`${i}`, i)] });
    }
    await begin(store, "running");
    await store.conversations.create("conv_idle", {}, [userItem("idle")]);
    await store.conversations.create("conv_used", {}, [userItem("used")]);
    travel(6 * HOUR);
    await storeTurn(store, "child", { after: "parent" });
    await store.conversations.addItems("conv_used", [userItem("again")]);
    travel(6 * HOUR);
    await store.responses.renew("running");

    await openStore({ retention });
    await expect.poll(rows)
      .toEqual({ ...NO_ROWS, responses: 2, conversations: 1, links: 7, items: 7 });
    expect(contentsOf(await store.responses.history("child"))).toHaveLength(4);
    expect(await store.responses.history("running")).toBe("Running");

    travel(11 * HOUR);
    await openStore({ retention });
    await expect.poll(rows).toEqual(NO_ROWS);
  });

  test("the key for seals is made once, and differs between stores", async () => {
    const [one, other] = [await open(), await open()];
    const keyOf = ({ service }) => Redacted.value(service.sealKey);
    expect(keyOf(await one.openStore())).toBe(keyOf(one));
    expect(keyOf(other)).not.toBe(keyOf(one));
  });

  test("a newer format is refused, and left as it is", async () => {
    const { query, openStore } = await open();
    await query("UPDATE sluice_meta SET value = '99' WHERE name = 'format'");
    await expect(openStore()).rejects.toThrow(/format is version 99.*Upgrade Sluice/);
    expect(await query("SELECT value FROM sluice_meta WHERE name = 'format'"))
      .toEqual([{ value: "99" }]);
  });
}
