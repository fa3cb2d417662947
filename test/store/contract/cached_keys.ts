import { expect, test } from "vitest";
import { assistantItem, imageItem, storeTurn, userItem } from "../support.ts";

const keysOf = (store, id) => store.responses.history(id, "keys");

/** A second store on a database has its own cache, as another process would. */
export function cachedKeyContract(open) {
  const openTwo = async () => {
    const opened = await open();
    const openOther = async () => (await opened.openStore()).forTenant("alice");
    return { ...opened, openOther };
  };

  test("the keys that a process has kept are those that any other reads", async () => {
    const { store, openOther } = await openTwo();
    const continueFrom = async (after, id, input) =>
      storeTurn(store, id, { inherited: await keysOf(store, after), input });
    await storeTurn(store, "r1");
    await continueFrom("r1", "r2", [userItem("é😀"), imageItem("look", 1)]);
    await continueFrom("r2", "r3", (await keysOf(store, "r1")).items);
    await continueFrom("r2", "fork", []);
    for (const id of ["r1", "r2", "r3", "fork"]) {
      expect(await keysOf(store, id)).toEqual(await keysOf(await openOther(), id));
    }
  });

  test("a history is gone once another process has deleted it", async () => {
    const { store, forTenant, openOther } = await openTwo();
    await storeTurn(store, "r");
    const { key } = await keysOf(store, "r");
    expect(await keysOf(forTenant("bob"), "r")).toBeUndefined();
    await (await openOther()).responses.remove("r");
    expect(await keysOf(store, "r")).toBeUndefined();
    expect((await store.requests.history(key, "keys")).items).toEqual([]);
  });

  test("a conversation follows another process's changes to it", async () => {
    const { store: { conversations }, openOther } = await openTwo();
    const ids = async () =>
      (await conversations.history("conv", "keys")).items.map(({ item }) => item.id);
    await conversations.create("conv", {}, [assistantItem("a"), assistantItem("b")]);
    expect(await ids()).toEqual(["msg_a", "msg_b"]);
    await (await openOther()).conversations.removeItem("conv", "msg_a");
    await conversations.addItems("conv", [assistantItem("c")]);
    expect(await ids()).toEqual(["msg_b", "msg_c"]);
  });
}
