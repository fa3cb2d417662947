// Content that a server has marked as meant only for the user.
import { describe, expect, test } from "vitest";
import { prose, startStrict } from "../context/strict_model.ts";
import { approvalResponse, expectPrefix } from "../history/support.ts";
import { user } from "../support/chat.ts";
import { itemsOf, mcpTool } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { imagesIn, resultsIn } from "../support/model.ts";
import { CLIENTS, inTurn, link, returning, text, withoutSeals } from "./support.ts";

const USER = { annotations: { audience: ["user"] } };
const PRIVATE = text("PRIVATE", USER);
const NOTHING_LEFT = "[The result is for the user only, who has it.]";
const PNG = await solid(40, 30).png().toBuffer();
const SHOW = calling("show");

async function run(result, config) {
  const started = await startWithTools([SHOW, DONE, DONE], { show: () => result }, config);
  const response = await started.gateway.create();
  const sent = started.model.requests.at(-1);
  const [item] = itemsOf(response, "mcp_call");
  return { ...started, response, sent, item, seen: resultsIn(sent)[0] };
}

const linksIn = (output) => [...output.matchAll(/\]\((http:\S+)\)/g)].map(([, url]) => url);

test.each([
  [["user"], false],
  [["user", "assistant"], true],
  [["assistant"], true],
  [[], true],
  ["user", true],
])("with the audience %j, whether the model sees a block is %s", async (audience, isSeen) => {
  const { seen, item } = await run({
    content: [text("B", { annotations: { audience } }), text("A")],
  });
  expect([seen, item.output])
    .toEqual(isSeen ? ["B\nA", "B\nA"] : ["A", "A\n[For the user only:]\nB"]);
});

test.each([
  ["text", PRIVATE],
  ["link", link("a:PRIVATE", { description: "PRIVATE", ...USER })],
  ["resource", { type: "resource", resource: { uri: "a:b", text: "PRIVATE" }, ...USER }],
  ["annotated resource", { type: "resource", resource: { uri: "a:b", text: "PRIVATE", ...USER } }],
])("the model is told when nothing else is left: %s", async (_, block) => {
  const { seen, item } = await run({ content: [block] });
  expect(seen).toBe(NOTHING_LEFT);
  expect(item.output).toContain("PRIVATE");
});

test("a failure is still a failure", async () => {
  const { seen, item } = await run({ isError: true, content: [PRIVATE] });
  expect(seen).toBe(`[The tool call failed.]\n${NOTHING_LEFT}`);
  expect(item.error.content[0].text).toBe("[For the user only:]\nPRIVATE");
});

test("the client and the console get the user's image and text", async () => {
  const content = [text("A"), { ...imageBlock(PNG), ...USER }, PRIVATE];
  const { gateway, response, sent, seen, item } = await run({ content });
  expect([seen, imagesIn(sent)]).toEqual(["A", []]);
  const image = await fetch(linksIn(item.output)[0]);
  expect(Buffer.from(await image.arrayBuffer())).toEqual(PNG);

  const inspection = await fetch(`${gateway.url}/console/responses/${response.id}`);
  expect((await inspection.json()).rounds[0].calls[0].original).toMatchObject({
    userText: { _tag: "Inline", text: "PRIVATE" },
    media: [{ mimeType: "image/png", size: PNG.length }],
  });
});

test.each([
  [[PRIVATE], { result: [PRIVATE] }, NOTHING_LEFT],
  [[text('{"pin": 1234}', USER)], { pin: 1234 }, NOTHING_LEFT],
  [[PRIVATE], { message: "PRIVATE", n: 2 }, '{"message":"[for the user only]","n":2}'],
  [[link("a:PRIVATE", USER)], { at: "a:PRIVATE", n: 2 }, '{"at":"[for the user only]","n":2}'],
  [
    [{ ...imageBlock(PNG), ...USER }],
    { png: imageBlock(PNG).data, n: 2 },
    '{"png":"[attached]","n":2}',
  ],
  // As Python's SDK writes a tool that is typed to return links.
  [
    [link("a:1", USER)],
    { result: [{ ...link("a:1", USER), title: null, size: null }] },
    NOTHING_LEFT,
  ],
  [[link("a:1", USER)], { at: link("a:1", USER), n: 2 }, '{"at":"[for the user only]","n":2}'],
  [[text("OK", USER), text("OK")], { state: "OK", n: 2 }, 'OK\n{"state":"OK","n":2}'],
])("structured content does not repeat it: %#", async (content, structuredContent, expected) => {
  const { seen, sent } = await run({ content, structuredContent });
  expect([seen, imagesIn(sent)]).toEqual([expected, []]);
});

describe.each(Object.entries({ ...CLIENTS, "no seals": withoutSeals }))(
  "with %s",
  (name, clientOf) => {
    test.each([
      [{ content: [PRIVATE, text("A")] }, "A"],
      [{ content: [PRIVATE] }, NOTHING_LEFT],
      [{ content: [PRIVATE], isError: true }, `[The tool call failed.]\n${NOTHING_LEFT}`],
    ])("a later turn reads the same: %#", async (result, seen) => {
      const { gateway, model } = await startWithTools([SHOW, DONE, DONE], { show: () => result });
      const say = clientOf(gateway);
      await say("Show it.");
      await say("Thanks.");
      expect(resultsIn(model.requests[2])).toEqual([seen]);
      if (name in CLIENTS) expectPrefix(model.requests[1], model.requests[2]);
    });

    test("no summary is written from it", async () => {
      const tools = { show: returning(PRIVATE, text("SHARED")) };
      const script = (_, position) => position === 0 ? SHOW : DONE;
      const { gateway, model, summaries } = await startStrict(script, { tools });
      const say = clientOf(gateway);
      for (let turn = 0; turn < 7; turn++) await say(prose(1500, turn));
      expect(JSON.stringify(summaries)).toContain("SHARED");
      expect(JSON.stringify(model.requests)).not.toContain("PRIVATE");
    });
  },
);

test("no id that the model is given leads to it, when both parts are too long for an item", async () => {
  const long = (word) => `${word} ${"and so on. ".repeat(100_000)}${word}`;
  const show = returning(text(long("PRIVATE"), USER), text(long("SHARED")));
  const searchAll = (body) => ({
    calls: [...new Set(JSON.stringify(body).match(/(media|text)_\w{20,}/g))].flatMap((id) =>
      ["private", "shared"].map((search) => ({
        name: "read_tool_output",
        arguments: { id, search },
      }))
    ),
  });
  const script = inTurn(SHOW, searchAll, DONE, searchAll, DONE);
  const { gateway, model } = await startWithTools(script, { show });
  const [item] = itemsOf(await gateway.create({ store: false }), "mcp_call");
  await gateway.create({ input: [user("hi"), item, user("Again.")], store: false });

  for (const at of [2, 4]) {
    expect(resultsIn(model.requests[at]).slice(1).join()).toContain("SHARED");
  }
  expect(JSON.stringify(model.requests)).not.toContain("PRIVATE");
  const wholes = linksIn(item.output).map(async (url) => (await fetch(url)).text());
  expect(await Promise.all(wholes)).toEqual([long("SHARED"), long("PRIVATE")]);
});

test.each([
  ["has edited", (item) => [{ ...item, output: `Edited ${item.output}` }], "Edited A"],
  ["sends as its own call", ({ id: call_id, name, output }) => [
    { type: "function_call", call_id, name, arguments: "{}" },
    { type: "function_call_output", call_id, output },
  ], "A"],
])("it is left out of an item that the client %s", async (_, rewrite, seen) => {
  const show = returning(PRIVATE, text("A"));
  const { gateway, model } = await startWithTools([SHOW, DONE, DONE], { show });
  const [item] = itemsOf(await gateway.create({ store: false }), "mcp_call");
  await gateway.create({ input: [user("hi"), ...rewrite(item), user("Thanks.")] });
  expect(resultsIn(model.requests[2])).toEqual([seen]);
});

test("an approved call's stored result keeps its audience", async () => {
  const show = returning(PRIVATE, text("A"));
  const { gateway, model, mcp } = await startWithTools([SHOW, DONE, DONE], { show });
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asking = await gateway.create({ tools });
  const input = itemsOf(asking, "mcp_approval_request").map((item) => approvalResponse(item));
  for (const temperature of [0, 1]) {
    const answer = await gateway.create({
      tools,
      input,
      previous_response_id: asking.id,
      temperature,
    });
    expect(itemsOf(answer, "mcp_call")[0].output).toContain("PRIVATE");
    expect(resultsIn(model.requests.at(-1))).toEqual(["A"]);
  }
  expect(mcp.calls).toHaveLength(1);
});

describe("a built-in tool", () => {
  async function runBuiltin(type, result) {
    const script = [{ calls: [{ name: type }] }, DONE, DONE];
    const builtinTools = { [type]: { server: "s", tool: "show" } };
    const { gateway, model } = await startWithTools(script, { show: () => result }, {
      builtinTools,
    });
    const fields = { tools: [{ type }], store: false, include: ["file_search_call.results"] };
    const [item] = itemsOf(await gateway.create(fields), `${type}_call`);
    await gateway.create({ ...fields, input: [user("hi"), item, user("Thanks.")] });
    expect(JSON.stringify(model.requests)).not.toContain("PRIVATE");
    return item;
  }

  test("that runs code gives the client the user's logs and images", async () => {
    const content = [PRIVATE, text("A"), { ...imageBlock(PNG), ...USER }];
    expect((await runBuiltin("code_interpreter", { content })).outputs)
      .toMatchObject([{ logs: "A\n[For the user only:]\nPRIVATE" }, { type: "image" }]);
  });

  test("that paints takes the user's image as its result", async () => {
    const content = [PRIVATE, { ...imageBlock(PNG), ...USER }];
    expect((await runBuiltin("image_generation", { content })).result).toBe(imageBlock(PNG).data);
  });

  test("that fails to paint does not quote the user's text", async () => {
    const content = [text('{"error":"PRIVATE"}', USER), text("No ink.")];
    expect((await runBuiltin("image_generation", { content })).error.message).toBe("No ink.");
  });

  test("that searches files has no hit of it", async () => {
    expect((await runBuiltin("file_search", { content: [PRIVATE, text("A")] })).results)
      .toMatchObject([{ text: "A" }]);
  });
});
