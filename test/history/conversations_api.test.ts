import OpenAI6 from "openai";
import OpenAI7 from "openai-7";
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { apiKeys } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { refusal, resultsIn } from "../support/model.ts";
import { expectPrefix } from "./support.ts";

describe.each([[6, OpenAI6], [7, OpenAI7]])("openai %i", (_, OpenAI) => {
  async function start(script = () => DONE) {
    const { gateway, model } = await startWithTools(script, { look: () => "a heron" }, { apiKeys });
    const [ann, bob] = [apiKeys.ann, apiKeys.bob].map((apiKey) =>
      new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey })
    );
    const ask = (conversation, input, fields) =>
      ann.responses.create({ model: "m", conversation, input, ...fields });
    const list = async (id) => {
      const items = [];
      const pages = ann.conversations.items.list(id, { order: "asc", limit: 2 });
      for await (const item of pages) items.push(item);
      return items;
    };
    return { conversations: ann.conversations, bob, ask, list, model };
  }

  const everyRoute = (conversations, id, item) =>
    [
      conversations.retrieve(id),
      conversations.update(id, { metadata: {} }),
      conversations.items.list(id),
      conversations.items.create(id, { items: [user("x")] }),
      conversations.items.retrieve(item, { conversation_id: id }),
      conversations.items.delete(item, { conversation_id: id }),
      conversations.delete(id),
    ].map((call) => call.then(() => 200, ({ status }) => status));

  test("a conversation is made, read, changed and deleted, by its own tenant only", async () => {
    const { conversations, bob, list } = await start();
    const made = await conversations.create({ metadata: { a: "1" }, items: [user("one")] });
    const { id } = made;
    expect(made).toEqual({
      id: expect.stringMatching(/^conv_[0-9a-f]{48}$/),
      object: "conversation",
      created_at: expect.closeTo(Date.now() / 1000, -3),
      metadata: { a: "1" },
    });
    const [item] = await list(id);
    const statuses = (client) => Promise.all(everyRoute(client, id, item.id));

    expect(await statuses(bob.conversations)).toEqual(Array(7).fill(404));
    expect(await conversations.retrieve(id)).toEqual(made);
    expect(await conversations.update(id, { metadata: { b: "2" } }))
      .toEqual({ ...made, metadata: { b: "2" } });
    expect(await conversations.delete(id))
      .toEqual({ id, object: "conversation.deleted", deleted: true });
    expect(await statuses(conversations)).toEqual(Array(7).fill(404));
    expect(await conversations.create()).toMatchObject({ metadata: {} });
  });

  test("items are added, read and deleted", async () => {
    const { conversations, list, ask, model } = await start();
    const made = await conversations.create({ items: [user("one")] });
    const where = { conversation_id: made.id };
    const { data } = await conversations.items.create(made.id, {
      items: [user("two"), user("two")],
    });
    expect((await list(made.id)).slice(1)).toEqual(data);
    expect(await conversations.items.retrieve(data[0].id, where)).toEqual(data[0]);

    await expect(
      conversations.items.create(made.id, { items: [user("three"), { id: data[0].id }] }),
    )
      .rejects.toMatchObject({ status: 400, code: "item_already_in_conversation" });
    expect(await conversations.items.delete(data[0].id, where)).toEqual(made);
    await expect(conversations.items.retrieve(data[0].id, where)).rejects
      .toMatchObject({ status: 404 });
    await ask(made.id, "go");
    expect(JSON.stringify(model.requests[0].messages).match(/one|two|three|go/g))
      .toEqual(["one", "two", "go"]);
  });

  test("each successful turn is appended, tool results included", async () => {
    const script = [calling("look"), DONE, refusal(403, "No."), DONE, DONE];
    const { conversations, ask, list, model } = await start(script);
    const { id } = await conversations.create();
    const first = await ask(id, "look");
    await expect(ask(id, "refused")).rejects.toMatchObject({ status: 403 });
    await ask(id, "unstored", { store: false });
    const second = await ask({ id }, "again");

    expect(first.conversation).toEqual({ id });
    expect(resultsIn(model.requests[4])).toEqual(["a heron"]);
    expectPrefix(model.requests[1], model.requests[4]);
    const asked = (text) => ({ role: "user", content: [{ text }] });
    expect(await list(id))
      .toMatchObject([asked("look"), ...first.output, asked("again"), ...second.output]);
  });

  test("deleting a call, or its result, does not end the conversation", async () => {
    const { conversations, ask, list } = await start();
    const items = [
      user("one"),
      { type: "function_call", call_id: "c1", name: "f", arguments: "{}" },
      { type: "function_call_output", call_id: "c1", output: "ok" },
    ];
    for (const position of [1, 2]) {
      const { id } = await conversations.create({ items });
      await conversations.items.delete((await list(id))[position].id, { conversation_id: id });
      expect((await ask(id, "go")).output_text).toBe("Done.");
    }
  });

  test("a bad request names what is wrong", async () => {
    const { conversations, ask } = await start();
    const { id } = await conversations.create();
    const cases = [
      [() => conversations.create({ items: Array(21).fill(user("x")) }), 400, "items"],
      [
        () => conversations.create({ items: [{ role: "king", content: "x" }] }),
        400,
        "items[0].role",
      ],
      [() => conversations.create({ items: [{ id: "msg_x" }] }), 400, "items[0]"],
      [() => conversations.create({ metadata: { a: 1 } }), 400, "metadata.a"],
      [() => conversations.update(id, {}), 400, "metadata"],
      [() => conversations.items.create(id, {}), 400, "items"],
      [() => conversations.retrieve("resp_1"), 400, "conversation_id"],
      [
        () => conversations.items.retrieve("msg_1", { conversation_id: "resp_1" }),
        400,
        "conversation_id",
      ],
      [() => ask("resp_1", "hi"), 400, "conversation"],
      [() => ask("conv_1", "hi"), 404, null],
      [() => ask(id, "hi", { previous_response_id: "resp_1" }), 400, expect.any(String)],
    ];
    for (const [call, status, param] of cases) {
      await expect(call()).rejects.toMatchObject({ status, param });
    }
  });
});
