import { expect, test } from "vitest";
import { noiseBytes } from "../../support/images.ts";
import {
  approvalRequest,
  assistantItem,
  begin,
  contentsOf,
  finish,
  imageItem,
  NO_ROWS,
  range,
  storeTurn,
  travel,
  userItem,
} from "../support.ts";

const ALL = { limit: 100, order: "asc" };
const SOUND = { mimeType: "audio/wav", bytes: noiseBytes(500) };

export function responseContract(open) {
  test("a response is running until it is finished, which happens once", async () => {
    const { store } = await open();
    await begin(store, "a");
    expect(await store.responses.history("a")).toBe("Running");
    expect(await store.responses.renew("a")).toBe("Running");
    expect(await finish(store, "a")).toBe(true);

    const failed = { response: { id: "a", status: "failed" }, output: [], rounds: [] };
    expect(await store.responses.finish(failed)).toBe(false);
    expect(await finish(store, "a")).toBe(true);
    expect(await store.responses.renew("a")).toBe("Gone");
    expect(await store.responses.get("a")).toMatchObject({
      response: { id: "a", status: "completed", output: [assistantItem("a").item] },
      abandoned: false,
    });
  });

  test("each event is read once, only by its tenant, and is deleted with its response", async () => {
    const { store, forTenant, rows } = await open();
    const numbered = (...numbers) => numbers.map((sequence_number) => ({ sequence_number }));
    await begin(store, "a");
    for (const batch of [[0, 1], [0, 1], [0, 1, 2], [3]]) {
      await store.events.append("a", numbered(...batch));
    }
    expect(await store.events.read("a", 0)).toEqual({ events: numbered(1, 2, 3), running: true });
    expect(await forTenant("bob").events.read("a", 0)).toBeUndefined();

    await forTenant("bob").events.requestCancel("a");
    expect(await store.responses.renew("a")).toBe("Running");
    await store.events.requestCancel("a");
    expect(await store.responses.renew("a")).toBe("Cancelling");
    await store.responses.remove("a");
    await store.events.append("a", numbered(4));
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("a response that is not renewed is abandoned", async () => {
    const { store } = await open();
    await Promise.all([begin(store, "dead"), begin(store, "alive")]);
    travel(15_000);
    await store.responses.renew("alive");
    travel(15_000);
    expect((await store.responses.get("dead")).abandoned).toBe(true);
    expect((await store.responses.get("alive")).abandoned).toBe(false);
  });

  test("a tenant's responses are listed newest first, in pages that survive a deletion", async () => {
    const { store, forTenant } = await open();
    await begin(store, "a", { input: [userItem("early"), userItem(`\0${"long ".repeat(40)}`)] });
    travel(30_000);
    await storeTurn(store, "b", { input: [imageItem("Look", 1)] });
    await storeTurn(forTenant("bob"), "bobs");
    travel(1000);
    await begin(store, "c", { after: "b", input: [] });

    const page = await store.responses.list(2);
    expect(page).toMatchObject([
      { id: "c", title: "Look", status: "in_progress" },
      { id: "b", title: "Look", status: "completed" },
    ]);
    await store.responses.remove("b");
    expect(await store.responses.list(2, page[1])).toMatchObject([
      { id: "a", title: `\0${"long ".repeat(15)}long…`, status: "failed" },
    ]);
  });

  test("responses that begin in the same millisecond are each listed once", async () => {
    const { store, query } = await open();
    for (const id of ["b", "c", "a"]) await begin(store, id);
    await query("UPDATE sluice_responses SET created_at = 7");
    const [first] = await store.responses.list(1);
    expect([first, ...await store.responses.list(5, first)].map(({ id }) => id))
      .toEqual(["c", "b", "a"]);
  });

  test("a tenant cannot reach another's data, even with the same ids", async () => {
    const { store, forTenant, rows } = await open();
    const bob = forTenant("bob");
    await storeTurn(store, "a");
    await store.responses.attachMedia("a", "media_1", SOUND);
    await store.approvals.issue([approvalRequest("mcpr_1")], "a");
    await store.conversations.create("conv_1", {}, [assistantItem("c")]);
    const before = await rows();

    const found = await Promise.all([
      ...["get", "history", "inputItems"].map((read) => bob.responses[read]("a", ALL)),
      ...["get", "history", "items"].map((read) => bob.conversations[read]("conv_1", ALL)),
      bob.conversations.item("conv_1", "msg_c"),
      bob.conversations.update("conv_1", { by: "bob" }),
      bob.conversations.addItems("conv_1", [userItem("mine")]),
      bob.conversations.removeItem("conv_1", "msg_c"),
    ]);
    expect(found.filter((one) => one !== undefined)).toEqual([]);
    expect(await bob.responses.remove("a")).toBe(false);
    expect(await bob.conversations.remove("conv_1")).toBe(false);
    expect((await bob.findItems(["msg_a"])).size).toBe(0);
    expect((await bob.findMedia(["media_1"])).size).toBe(0);
    expect((await bob.approvals.find(["mcpr_1"])).size).toBe(0);
    expect(await bob.approvals.claim("mcpr_1")).not.toEqual({ _tag: "Yours" });

    await storeTurn(bob, "a");
    await bob.responses.attachMedia("a", "media_1", SOUND);
    await bob.responses.remove("a");
    expect(await rows()).toEqual(before);
    expect(contentsOf(await store.responses.history("a"))).toEqual(["ask a", "reply a"]);
    expect(await store.approvals.claim("mcpr_1")).toEqual({ _tag: "Yours" });
  });

  test("forks share their history, and deleting frees exactly what nothing needs", async () => {
    const { store, rows } = await open();
    await storeTurn(store, "root");
    await storeTurn(store, "left", { after: "root" });
    await storeTurn(store, "right", { after: "root" });
    await storeTurn(store, "leaf", { after: "left" });
    const kept = (responses, items) => ({ ...NO_ROWS, responses, items, links: items });
    expect(await rows()).toEqual(kept(4, 8));

    await store.responses.remove("root");
    await store.responses.remove("left");
    expect(await rows()).toEqual(kept(2, 8));
    expect(await store.responses.get("root")).toBeUndefined();
    expect(await store.responses.history("left")).toBeUndefined();
    expect(contentsOf(await store.responses.history("leaf")))
      .toEqual(["root", "left", "leaf"].flatMap((id) => [`ask ${id}`, `reply ${id}`]));

    await store.responses.remove("leaf");
    expect(await rows()).toEqual(kept(1, 4));
    expect([...(await store.findItems(["msg_left", "msg_root"])).keys()]).toEqual(["msg_root"]);
    expect(contentsOf(await store.responses.inputItems("right", ALL)))
      .toEqual(["ask root", "reply root", "ask right"]);
    await store.responses.remove("right");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("media is kept once for each content, and is deleted with its last owner", async () => {
    const { store, rows } = await open();
    await storeTurn(store, "a", {
      input: [imageItem("one", 1), imageItem("two", 1), imageItem("three", 2)],
    });
    await storeTurn(store, "b", { input: [imageItem("four", 1)] });
    await begin(store, "c");
    await store.responses.attachMedia("c", "media_1", SOUND);
    await store.responses.attachMedia("c", "media_2", SOUND);
    await finish(store, "c", { output: [{ ...assistantItem("c"), media: ["media_1"] }] });
    await storeTurn(store, "d", { after: "c" });
    expect((await rows()).blobs).toBe(3);

    await store.responses.remove("a");
    await store.responses.remove("c");
    expect((await rows()).blobs).toBe(2);
    expect((await store.responses.inputItems("b", ALL)).items).toMatchObject([
      imageItem("four", 1).item,
    ]);
    const found = await store.findMedia(["media_1", "media_2"]);
    expect([...found.keys()]).toEqual(["media_1"]);
    expect(found.get("media_1").mimeType).toBe("audio/wav");
    expect(Buffer.from(found.get("media_1").bytes)).toEqual(SOUND.bytes);

    await store.responses.remove("b");
    await store.responses.remove("d");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("NUL and lone surrogates survive in all text, and match no other id", async () => {
    const { forTenant } = await open();
    const odd = "a\0b\ud800c\udfff'\"\\u0000 $1 ?";
    const store = forTenant(`t\0\ud800`);
    const output = [{ item: { id: "msg_a", [odd]: odd } }];
    await storeTurn(store, "a", { input: [{ item: { id: odd, content: odd } }], output });
    await store.conversations.create("conv_1", { [odd]: odd }, [userItem(odd)]);
    await store.approvals.issue([{ ...approvalRequest("mcpr_1"), name: odd }]);

    expect((await store.responses.get("a")).response.output).toEqual([output[0].item]);
    expect(contentsOf(await store.responses.inputItems("a", ALL))).toEqual([odd]);
    expect((await store.conversations.get("conv_1")).metadata).toEqual({ [odd]: odd });
    expect((await store.approvals.find(["mcpr_1", odd])).get("mcpr_1").name).toBe(odd);
    expect(await store.responses.get(odd)).toBeUndefined();
    expect(await store.responses.remove(odd)).toBe(false);
    expect(await store.responses.inputItems("a", { ...ALL, after: odd })).toBe("UnknownAfter");
    expect(await store.conversations.item("conv_1", odd)).toBeUndefined();
    expect((await store.findItems([odd])).size + (await store.findMedia([odd])).size).toBe(0);
    expect(await forTenant(`t\0\ud801`).responses.get("a")).toBeUndefined();
    expect(await forTenant("t").responses.get("a")).toBeUndefined();
  });

  test("a response with thousands of items is kept in order", async () => {
    const { store } = await open();
    const texts = range(3000).map((i) => `text ${i % 1000}`);
    await storeTurn(store, "a", { input: texts.map(userItem) });
    expect(contentsOf(await store.responses.history("a"))).toEqual([...texts, "reply a"]);
  });

  test("a response outlives the deletion of what it continues, whenever that happens", async () => {
    const { store, rows } = await open();
    await storeTurn(store, "a");
    const inherited = await store.responses.history("a");
    await store.responses.remove("a");
    await storeTurn(store, "b", { inherited });
    await begin(store, "c", { after: "b" });
    await store.responses.remove("b");
    await finish(store, "c");
    expect(contentsOf(await store.responses.history("c")))
      .toEqual(["a", "b", "c"].flatMap((id) => [`ask ${id}`, `reply ${id}`]));

    await begin(store, "d", { after: "c" });
    await Promise.all(["c", "d"].map((id) => store.responses.remove(id)));
    await store.responses.attachMedia("d", "media_1", SOUND);
    await finish(store, "d");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("concurrent commits and deletes of shared items lose nothing and leak nothing", async () => {
    const { store, rows } = await open();
    const shared = [imageItem("first", 1), userItem("second"), imageItem("third", 2)];
    await Promise.all(
      range(8).map(async (worker) => {
        const input = worker % 2 ? shared : shared.toReversed();
        for (const step of range(6)) {
          const [first, second] = ["a", "b"].map((name) => `${name}${worker}.${step}`);
          await storeTurn(store, first, { input });
          const inherited = await store.responses.history(first);
          await Promise.all([
            storeTurn(store, second, { inherited }),
            store.responses.remove(first),
          ]);
          expect(contentsOf(await store.responses.inputItems(second, ALL)))
            .toEqual([...contentsOf({ items: input }), `reply ${first}`, `ask ${second}`]);
          expect(await store.responses.remove(second)).toBe(true);
        }
      }),
    );
    expect(await rows()).toEqual(NO_ROWS);
  });
}
