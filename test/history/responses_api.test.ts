import OpenAI6 from "openai";
import OpenAI7 from "openai-7";
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { apiKeys, mcpTool, typesOf } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { expectPrefix } from "./support.ts";

const numberedAnswers = (_, position) => ({ text: `answer ${position}` });
const textsOf = (items) => items.map(({ content }) => content[0].text);
const lastPrompt = (model) => model.requests.at(-1).messages.map(({ content }) => content);

describe.each([[6, OpenAI6], [7, OpenAI7]])("openai %i", (_, OpenAI) => {
  async function start(script = numberedAnswers) {
    const { gateway, model } = await startWithTools(script, { look: () => "a heron" }, {
      apiKeys,
      server: { attach: false },
    });
    const [ann, bob] = [apiKeys.ann, apiKeys.bob].map((apiKey) =>
      new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey }).responses
    );
    const create = (input, fields) => ann.create({ model: "m", input, ...fields });
    return { ann, bob, create, model };
  }

  test("a response reads back as it was sent, until it is deleted", async () => {
    const { ann, bob, create } = await start([calling("look"), DONE]);
    const response = await create("hi", { metadata: { topic: "birds" }, tools: [mcpTool("s")] });
    const { id } = response;
    expect(response).toMatchObject({ store: true, metadata: { topic: "birds" } });
    const reads = (client) =>
      [client.retrieve(id), client.inputItems.list(id), client.delete(id)]
        .map((reading) => expect(reading).rejects.toMatchObject({ status: 404 }));

    await Promise.all(reads(bob));
    expect(await ann.retrieve(id)).toEqual(response);
    expect(await (await ann.delete(id).asResponse()).json())
      .toEqual({ id, object: "response.deleted", deleted: true });
    await Promise.all(reads(ann));
    await expect(create("more", { previous_response_id: id })).rejects
      .toMatchObject({ status: 400, code: "previous_response_not_found" });
    await expect(create([{ id: response.output[1].id }])).rejects
      .toMatchObject({ status: 400, code: "item_not_found", param: "input[0]" });
  });

  test("with store false there is nothing to read or continue", async () => {
    const { ann, create } = await start();
    const { id, store } = await create("hi", { store: false });
    expect(store).toBe(false);
    await expect(ann.retrieve(id)).rejects.toMatchObject({ status: 404 });
    await expect(create("more", { previous_response_id: id })).rejects
      .toMatchObject({ code: "previous_response_not_found", param: "previous_response_id" });
  });

  test("previous_response_id carries items and not instructions, and forks", async () => {
    const { bob, create, model } = await start();
    const root = await create("one", { instructions: "Be brief." });
    const left = await create("two", { previous_response_id: root.id });
    await create("other", { previous_response_id: root.id, instructions: "Be kind." });
    expect(lastPrompt(model)).toEqual(["Be kind.", "one", "answer 0", "other"]);
    await create("three", { previous_response_id: left.id });
    expect(lastPrompt(model)).toEqual(["one", "answer 0", "two", "answer 1", "three"]);
    expect(left.previous_response_id).toBe(root.id);
    await expect(bob.create({ model: "m", input: "x", previous_response_id: root.id })).rejects
      .toMatchObject({ code: "previous_response_not_found" });
  });

  test("input_items has the inherited items too, in pages", async () => {
    const { ann, create } = await start();
    const notes = Array.from({ length: 22 }, (_, i) => `note ${i}`);
    const first = await create(notes.map(user));
    const { id } = await create("last", { previous_response_id: first.id });
    const all = [...notes, "answer 0", "last"];
    const listed = async (query) => {
      const items = [];
      for await (const item of ann.inputItems.list(id, query)) items.push(item);
      return items;
    };

    const page = await (await ann.inputItems.list(id).asResponse()).json();
    expect(textsOf(page.data)).toEqual(all.toReversed().slice(0, 20));
    expect(page).toMatchObject({ object: "list", has_more: true });
    expect([page.first_id, page.last_id]).toEqual([page.data[0].id, page.data[19].id]);
    expect(page.data.slice(0, 2)).toEqual([{
      id: expect.stringMatching(/^msg_/),
      type: "message",
      role: "user",
      status: "completed",
      content: [{ type: "input_text", text: "last" }],
    }, first.output[0]]);
    expect(textsOf(await listed({ order: "asc", limit: 6 }))).toEqual(all);
    expect(textsOf(await listed({ limit: 5 }))).toEqual(all.toReversed());

    for (
      const query of [{ limit: 0 }, { limit: 101 }, { limit: "x" }, { order: "up" }, {
        after: "msg_x",
      }]
    ) {
      await expect(listed(query)).rejects.toMatchObject({
        status: 400,
        param: Object.keys(query)[0],
      });
    }
  });

  const emptied = (item) => ({
    ...item,
    ...{
      mcp_list_tools: { tools: [] },
      mcp_call: { output: null },
      message: { content: [] },
      reasoning: { content: [], summary: [], encrypted_content: null },
    }[item.type],
  });

  test.each([
    ["references", ({ id }) => ({ type: "item_reference", id })],
    ["references with no type", ({ id }) => ({ id })],
    ["emptied items", emptied],
  ])("%s are replaced by the stored items", async (_, replay) => {
    const { bob, create, model } = await start([
      { reasoning: "Let me look.", ...calling("look") },
      ...Array(4).fill(DONE),
    ]);
    const tools = [mcpTool("s")];
    const first = await create("hi", { tools });
    const input = [user("hi"), ...first.output.map(replay), user("more")];
    const second = await create(input, { tools });
    await create("more", { tools, previous_response_id: first.id });

    expect(resultsIn(model.requests[2])).toEqual(["a heron"]);
    expect(model.requests[2]).toEqual(model.requests[3]);
    expectPrefix(model.requests[1], model.requests[2]);
    expect(typesOf(second.output)).toEqual(["message"]);
    await bob.create({ model: "m", input, tools }).catch(({ code }) =>
      expect(code).toBe("item_not_found")
    );
    expect(JSON.stringify(model.requests.slice(4))).not.toContain("heron");
  });

  test("an inherited item that is sent again counts once, but a reused id loses nothing", async () => {
    const { create, model } = await start();
    const first = await create([{ id: "m1", ...user("one") }]);
    await create([{ id: "m1", ...user("one") }, ...first.output, { id: "m1", ...user("two") }], {
      previous_response_id: first.id,
    });
    expect(lastPrompt(model)).toEqual(["one", "answer 0", "two"]);
  });
});
