// The responses that the console keeps in memory, with `console.recentResponses`.
import { expect, test } from "vitest";
import { titleOf } from "../../src/domain/conversation/title.ts";
import { range, userItem } from "../store/support.ts";
import { chatOf, user } from "../support/chat.ts";
import { ANN, apiKeys, BOB, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { inspectorOf, keeping } from "../support/inspector.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { heldTurn, imagesIn } from "../support/model.ts";
import { connect } from "../support/socket.ts";

const start = async (config = keeping(), script = () => DONE) => {
  const { gateway, model } = await startWithModel(script, config);
  const unstored = (input, who, fields) => gateway.create({ input, store: false, ...fields }, who);
  return { gateway, model, unstored, inspector: inspectorOf(gateway) };
};

/** All the input that was kept, oldest first. */
async function inputOf({ read }, { id }) {
  const pages = [await read(`responses/${id}/input_items`)];
  while (pages.at(-1).has_more) {
    pages.push(await read(`responses/${id}/input_items?after=${pages.at(-1).last_id}`));
  }
  const parts = pages.flatMap(({ data }) => data).toReversed().flatMap(({ content }) => content);
  return { texts: parts.map((part) => part.text ?? part.image_url), omitted: pages[0].omitted };
}

test("by default nothing is kept, and the list says so", async () => {
  const { unstored, inspector } = await start({});
  const response = await unstored("Secret");
  expect(await inspector.page()).toEqual({ responses: [], keepsUnstored: false });
  expect((await inspector.inspect(response)).error.message).toMatch(/not found/);
});

test("responses of every API are in one list, and are found by the id that their client got", async () => {
  const { gateway, unstored, inspector } = await start();
  const messages = { model: "m", max_tokens: 99, messages: [user("Messages")] };
  const post = { method: "POST", body: JSON.stringify(messages) };
  const given = [
    await gateway.create({ input: "Stored" }),
    await unstored("Unstored"),
    await chatOf(gateway).create({ messages: [user("Chat")] }),
    await chatOf(gateway).create({ messages: [user("Stored chat")], store: true }),
    await (await fetch(`${gateway.url}/v1/messages`, post)).json(),
    await (await connect(gateway)).create({ input: "Socket", store: false }),
  ];
  const expected = [
    ["Stored", undefined, undefined],
    ["Unstored", undefined, true],
    ["Chat", "chat", true],
    ["Stored chat", "chat", undefined],
    ["Messages", "messages", true],
    ["Socket", "websocket", true],
  ];
  const marksOf = ({ title, api, unstored }) => [title, api, unstored];
  expect((await inspector.list()).map(marksOf).toReversed()).toEqual(expected);
  for (const [at, { id }] of given.entries()) {
    const found = await inspector.list({ q: id });
    expect(found.map(marksOf)).toEqual([expected[at]]);
    expect(marksOf(await inspector.inspect(found[0]))).toEqual(expected[at]);
  }
});

test("the API still does not know them, and the console deletes them", async () => {
  const { gateway, unstored, inspector } = await start();
  const response = await unstored("Hello");
  const url = `${gateway.url}/v1/responses/${response.id}`;
  const asked = [fetch(url), fetch(`${url}/input_items`), fetch(url, { method: "DELETE" })];
  expect((await Promise.all(asked)).map(({ status }) => status)).toEqual([404, 404, 404]);
  expect((await gateway.refused({ previous_response_id: response.id })).code)
    .toBe("previous_response_not_found");
  expect((await inspector.inspect(response)).response).toEqual({ ...response, store: false });

  expect((await inspector.remove(response)).status).toBe(200);
  expect((await inspector.remove(response)).status).toBe(404);
  expect(await inspector.list()).toEqual([]);
});

test("one has its rounds and exchanges, and the media that the model got", async () => {
  const png = await solid(3000, 300).png().toBuffer();
  const { gateway, model } = await startWithTools([calling("look"), DONE], {
    look: () => ({ content: [imageBlock(png)] }),
  }, keeping());
  const { rounds, exchanges } = await inspectorOf(gateway)
    .inspect(await gateway.create({ store: false }));
  const base64Of = async (id) =>
    Buffer.from(await (await fetch(`${gateway.url}/v1/media/${id}`)).arrayBuffer())
      .toString("base64");

  expect(rounds).toHaveLength(2);
  expect(await base64Of(rounds[0].calls[0].original.media[0].id)).toBe(png.toString("base64"));
  const seen = exchanges[0].result.find(({ _tag }) => _tag === "Image").url.split(":")[1];
  expect(await base64Of(seen)).toBe(imagesIn(model.requests[1])[0].split(",")[1]);
});

test("one is listed while it runs, and as cancelled once its client has left", async () => {
  const { gateway, inspector } = await start(keeping(), [heldTurn("So far", "").turn]);
  const abort = new AbortController();
  const http = await gateway.post({ store: false, stream: true }, { signal: abort.signal });
  const reader = http.body.pipeThrough(new TextDecoderStream()).getReader();
  while (!(await reader.read()).value.includes("So far"));
  const [running] = await inspector.list({ status: "running" });
  abort.abort();
  await expect.poll(async () => (await inspector.inspect(running)).response).toMatchObject({
    status: "cancelled",
    output: [{ content: [{ text: "So far" }] }],
  });
});

test("one that is deleted while it runs does not come back", async () => {
  const { turn, release } = heldTurn("So", " far");
  const { gateway, inspector } = await start(keeping(), [turn]);
  const http = await gateway.post({ store: false, stream: true });
  await inspector.remove((await inspector.list())[0]);
  release();
  expect((await gateway.read(http)).response.status).toBe("completed");
  expect(await inspector.list()).toEqual([]);
});

test("each tenant keeps its latest, and cannot reach another's", async () => {
  const { gateway, unstored } = await start({ ...keeping(3), apiKeys });
  const [ann, bob] = [ANN, BOB].map((who) => inspectorOf(gateway, who));
  const anns = await unstored("Ann's", ANN);
  for (const i of range(5)) await unstored(`Bob ${i}`, BOB);
  expect(await bob.titles()).toEqual(["Bob 4", "Bob 3", "Bob 2"]);
  expect(await bob.list({ q: anns.id })).toEqual([]);
  expect((await bob.inspect(anns)).error.message).toMatch(/not found/);
  expect((await bob.read(`responses/${anns.id}/input_items`)).error.message).toMatch(/not found/);
  expect((await bob.remove(anns)).status).toBe(404);
  expect(await ann.titles()).toEqual(["Ann's"]);
});

test("when memory is full, the tenant that has the most loses its oldest", async () => {
  const { gateway, unstored } = await start({ ...keeping(200, "256 KiB"), apiKeys });
  await unstored("Ann's", ANN);
  for (const i of range(15)) await unstored(`${i} ${"x".repeat(30_000)}`, BOB);
  const kept = (await inspectorOf(gateway, BOB).titles()).map((title) => parseInt(title));
  expect(kept).toEqual([14, 13, 12, 11, 10, 9, 8]);
  expect(await inspectorOf(gateway, ANN).titles()).toEqual(["Ann's"]);
});

test("of a long input it keeps the newest items, and says how many it has not", async () => {
  const { unstored, inspector } = await start(keeping(200, "1 MiB"));
  const texts = range(200).map((i) => `${i} ${"é".repeat(1000)}`);
  const kept = await inputOf(inspector, await unstored(texts.map(user)));
  expect(kept.texts.length).toBeGreaterThan(50);
  expect(kept.texts.length + kept.omitted).toBe(200);
  expect(kept.texts.slice(1)).toEqual(texts.slice(kept.omitted + 1));
  expect(kept.omitted).toBeGreaterThan(100);
});

test("an image is kept if it fits, and a text that does not fit is cut", async () => {
  const { unstored, inspector } = await start(keeping(200, "1 MiB"));
  const small = `data:image/png;base64,${(await solid(9, 9).png().toBuffer()).toString("base64")}`;
  const large = `data:image/png;base64,${"A".repeat(100_000)}`;
  const images = [large, small].map((image_url) => ({ type: "input_image", image_url }));
  const response = await unstored([user("x".repeat(100_000)), user(images)]);
  expect((await inputOf(inspector, response)).texts).toEqual([
    `${"x".repeat(16_384)}…\n[83,616 characters were not kept.]`,
    "image/png [100,022 characters were not kept.]",
    small,
  ]);
});

test("what it inherits from a stored response is shown whole", async () => {
  const { gateway, unstored, inspector } = await start();
  const long = "word ".repeat(1000);
  const { id } = await gateway.create({ input: long });
  const response = await unstored("More", {}, { previous_response_id: id });
  expect((await inputOf(inspector, response)).texts).toEqual([long, "Done.", "More"]);
});

test("an input's MCP credentials are not kept", async () => {
  const { unstored, inspector } = await start();
  const tools = [{ type: "mcp", server_label: "s", authorization: "secret" }];
  const listing = { type: "mcp_list_tools", server_label: "s", tools };
  const { id } = await unstored([listing, user("Hi")]);
  const { data } = await inspector.read(`responses/${id}/input_items`);
  expect(data[1].tools).toEqual([{ type: "mcp", server_label: "s" }]);
});

test("an answer that is too large is shortened, and pushes out no other", async () => {
  const script = [DONE, { text: range(100_000).join(" ") }];
  const { unstored, inspector } = await start(keeping(200, "256 KiB"), script);
  await unstored("Small");
  const { response, isShortened } = await inspector.inspect(await unstored("Large"));
  expect(isShortened).toBe(true);
  expect(response.output[0].content[0].text).toMatch(/^0 1 2 [^]*were not kept\.\]$/);
  expect(await inspector.titles()).toEqual(["Large", "Small"]);
});

const REMINDER = "<system-reminder>\nToday is Monday.\n</system-reminder>";

test.each([
  ["in a part of its own", [[{ text: REMINDER }, { text: "Fix it." }]], "Fix it."],
  ["before the text", [`${REMINDER}\n${REMINDER}\nFix it.`], "Fix it."],
  ["in a later message", ["Fix it.", "<environment_context>x</environment_context>"], "Fix it."],
  ["on an image", ["Fix it.", "[Image: original 3000x2000, displayed at 2000x1333.]"], "Fix it."],
  ["of a project", ["Fix it.", "# AGENTS.md instructions for /app\n\nBe brief."], "Fix it."],
  ["unless there is nothing else", [REMINDER], REMINDER],
  ["but not HTML", ["<b>Fix</b> it."], "<b>Fix</b> it."],
  ["but not a tag that is left open", ["<my-tag> is what?"], "<my-tag> is what?"],
  ["but not a message with no text", ["Fix it.", [{ type: "input_image" }]], ""],
])("a title skips context %s", (_, contents, title) => {
  expect(titleOf(contents.map(userItem))).toBe(title);
});
