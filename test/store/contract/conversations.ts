import { expect, test } from "vitest";
import {
  assistantItem,
  contentsOf,
  imageItem,
  NO_ROWS,
  range,
  storeTurn,
  userItem,
} from "../support.ts";

const ALL = { limit: 100, order: "asc" };

export function conversationContract(open) {
  const turnIn = (store, id, inherited, input) =>
    storeTurn(store, id, {
      inherited,
      input,
      appendTo: { conversation: "conv_1", inherited: inherited.items.length },
    });

  test("a conversation and its responses can each be deleted without the other", async () => {
    const { store, rows } = await open();
    const { conversations, responses } = store;
    await conversations.create("conv_1", { topic: "x" }, [userItem("start")]);
    await turnIn(store, "a", await conversations.history("conv_1"));
    await turnIn(store, "b", await conversations.history("conv_1"));
    const all = ["start", "ask a", "reply a", "ask b", "reply b"];
    expect((await rows()).items).toBe(5);

    await responses.remove("b");
    expect(contentsOf(await conversations.history("conv_1"))).toEqual(all);
    await conversations.remove("conv_1");
    expect(contentsOf(await responses.history("a"))).toEqual(all.slice(0, 3));
    expect(await rows()).toEqual({ ...NO_ROWS, responses: 1, links: 3, items: 3 });
  });

  test.each(["asc", "desc"])(
    "a page in %s order ends early at 16 MiB, files included",
    async (order) => {
      const { store: { conversations } } = await open();
      const text = (mebibytes, letter) => userItem(letter.repeat(mebibytes * 2 ** 20));
      const file_data = Buffer.alloc(17 * 2 ** 20).toString("base64");
      const file = userItem([{ type: "input_file", file_data }]);
      const items = [userItem("a"), text(9, "b"), text(9, "c"), file, text(1, "d"), userItem("e")];
      await conversations.create("conv_1", {}, items);

      const pages = [];
      do {
        const after = pages.at(-1)?.items.at(-1).id;
        pages.push(await conversations.items("conv_1", { limit: 100, order, after }));
      } while (pages.at(-1).hasMore);
      expect(pages.map((page) => page.items.length)).toEqual([2, 1, 1, 2]);
      expect(new Set(pages.flatMap((page) => page.items.map(({ id }) => id))).size).toBe(6);
    },
  );

  test("deleting an item frees it, and the rest keep their ids", async () => {
    const { store: { conversations }, rows } = await open();
    await conversations.create("conv_1", {}, [userItem("a"), imageItem("b", 1), userItem("c")]);
    const [a, b, c] = (await conversations.items("conv_1", ALL)).items;
    await conversations.removeItem("conv_1", b.id);
    expect((await conversations.items("conv_1", ALL)).items).toEqual([a, c]);
    expect(await rows()).toEqual({ ...NO_ROWS, conversations: 1, links: 2, items: 2 });
    for (const { id } of [c, a]) await conversations.removeItem("conv_1", id);
    expect(await rows()).toEqual({ ...NO_ROWS, conversations: 1 });
  });

  test("adding items is atomic", async () => {
    const { store: { conversations } } = await open();
    await conversations.create("conv_1", {}, [assistantItem("a")]);
    expect(await conversations.addItems("conv_1", [assistantItem("b"), assistantItem("a")]))
      .toEqual({ repeated: "msg_a" });
    expect(contentsOf(await conversations.history("conv_1"))).toEqual(["reply a"]);
  });

  test("concurrent writers lose no item, and no two items get one id", async () => {
    const { store } = await open();
    await store.conversations.create("conv_1", {}, [userItem("start")]);
    const inherited = await store.conversations.history("conv_1");
    await Promise.all(
      range(6).flatMap((i) => [
        turnIn(store, `r${i}`, inherited, [userItem("again")]),
        store.conversations.addItems("conv_1", [userItem(`added ${i}`)]),
      ]),
    );
    const page = await store.conversations.items("conv_1", ALL);
    expect(contentsOf(page).sort()).toEqual(
      ["start", ...range(6).flatMap((i) => ["again", `reply r${i}`, `added ${i}`])].sort(),
    );
    expect(new Set(page.items.map(({ id }) => id)).size).toBe(19);
  });

  test("a page is complete while other items are being deleted", async () => {
    const { store: { conversations } } = await open();
    await conversations.create("conv_1", {}, [...range(20).map(assistantItem), userItem("last")]);
    const read = async () => contentsOf(await conversations.items("conv_1", ALL)).at(-1);
    for (const i of range(20)) {
      const [before, , after] = await Promise.all(
        [read(), conversations.removeItem("conv_1", `msg_${i}`), read()],
      );
      expect([before, after]).toEqual(["last", "last"]);
    }
  });
}
