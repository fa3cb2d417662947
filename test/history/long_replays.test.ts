// A client that sends back all it was given, as its history nears `limits.requestSize`.
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, imageBlock, startWithTools, thenAnswer } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { connect } from "../support/socket.ts";

const LIMIT = 512 * 1024;
const limits = { requestSize: LIMIT, resultText: "8 KiB" };
const USER = { role: "user", content: "More" };

/** About 64 KB that compress badly, with a word to search for in the middle. */
const page = (n) => {
  const half = () => randomBytes(21_000).toString("base64").replace(/.{8}/g, "$& ");
  return `Page ${n}. ${half()} needle-${n}. ${half()}`;
};

const isShort = ({ output }) => output.length < 2000;
const linkIn = (text) => /\[The whole text, .*\]\((.*)\)$/.exec(text)[1];
const download = async (url) => Buffer.from(await (await fetch(url)).arrayBuffer());

/** The model calls `get` in each turn. Asked to find a word, it searches the latest result. */
async function start(turn = calling("get"), textOf = page) {
  const pages = [];
  const script = (body) => {
    const search = /^Find (.*)/.exec(body.messages.at(-1).content)?.[1];
    if (search === undefined) return thenAnswer(turn)(body);
    const id = /with the id (\w+)/.exec(resultsIn(body).at(-1))[1];
    return { calls: [{ name: "read_tool_output", arguments: { id, search } }] };
  };
  const get = () => pages[pages.push(textOf(pages.length)) - 1];
  return { pages, ...await startWithTools(script, { get }, { limits }) };
}

async function converse(gateway, turns, request = {}, keep = () => true) {
  const input = [];
  while (turns-- > 0) {
    const { output } = await gateway.create({
      store: false,
      ...request,
      input: [...input, USER],
    });
    input.push(USER, ...output.filter(keep));
  }
  return input;
}

async function expectReadable({ gateway, model, pages }, input, request) {
  const needle = `needle-${pages.length - 1}.`;
  const find = { role: "user", content: `Find ${needle}` };
  await gateway.create({ store: false, ...request, input: [...input, find] });
  expect(resultsIn(model.requests.at(-1)).at(-1)).toMatch(
    new RegExp(`At offset.* ${needle}`),
  );
}

test.each([
  ["all items", {}, undefined],
  ["all items of stored responses", { store: true }, undefined],
  ["no seals", {}, ({ type }) => type !== "reasoning"],
])(
  "a client that sends back %s gets links, and goes on",
  async (_, request, keep) => {
    const started = await start();
    const { gateway, model, pages } = started;
    const input = await converse(gateway, 50, request, keep);
    const calls = itemsOf({ output: input }, "mcp_call");

    expect(calls.slice(0, 3).map(({ output }) => output)).toEqual(
      pages.slice(0, 3),
    );
    expect(calls.slice(4).every(isShort)).toBe(true);
    expect(calls.at(-1).output).toMatch(/^Page 49\. /);
    expect(String(await download(linkIn(calls.at(-1).output)))).toBe(
      pages.at(-1),
    );
    // In its own turn, the model sees as much of a result as ever.
    expect(resultsIn(model.requests.at(-1)).at(-1).length).toBeGreaterThan(
      8000,
    );
    await expectReadable(started, input, request);

    const body = JSON.stringify({ model: "m", input });
    const compacted = await fetch(`${gateway.url}/v1/responses/compact`, {
      method: "POST",
      body,
    });
    expect(compacted.status).toBe(200);
  },
);

test("a client that sends back only seals gets whole outputs for longer, and then short seals", async () => {
  const started = await start();
  const input = await converse(
    started.gateway,
    80,
    {},
    ({ type }) => type !== "mcp_call",
  );
  const sizes = itemsOf({ output: input }, "reasoning").map((seal) =>
    seal.encrypted_content.length
  );
  expect([sizes[30] > 6000, sizes.at(-1) < 2000]).toEqual([true, true]);
  await expectReadable(started, input);
});

test("one response with many large results can be sent back", async () => {
  const calls = Array.from({ length: 80 }, (_, n) => ["get", { n }]);
  const started = await start(calling(...calls));
  await expectReadable(started, await converse(started.gateway, 1));
});

test("the history is measured as a client that escapes its JSON sends it", async () => {
  const { gateway } = await start(undefined, () => "слово ".repeat(6000));
  const escaped = JSON.stringify(await converse(gateway, 10)).replace(
    /[^ -~]/g,
    "\\u0000",
  );
  expect(escaped.length).toBeLessThan(LIMIT);
});

test("a chain of stored responses is not sent back, so its outputs stay whole", async () => {
  const { gateway, pages } = await start();
  let response;
  for (let turn = 0; turn < 10; turn++) {
    response = await gateway.create({ previous_response_id: response?.id });
  }
  expect(itemsOf(response, "mcp_call")[0].output).toBe(pages[9]);
});

test("an unstored chain on a WebSocket stays small enough to be remembered, and sent again", async () => {
  const started = await start();
  const socket = await connect(started.gateway);
  const input = [];
  for (let turn = 0, response; turn < 20; turn++) {
    const previous_response_id = response?.id;
    response = await socket.create({
      store: false,
      input: [USER],
      previous_response_id,
    });
    input.push(USER, ...response.output);
  }
  await expectReadable(started, input);
});

test("a short output keeps the links to its files", async () => {
  const image = await noise(32, 32).png().toBuffer();
  const content = [
    { type: "text", text: page(0).repeat(5) },
    imageBlock(image),
  ];
  const { gateway } = await start(undefined, () => ({ content }));
  const [call] = itemsOf(await gateway.create(), "mcp_call");
  expect(isShort(call)).toBe(true);
  expect(await download(/\[image\/png.*\]\((.*)\)/.exec(call.output)[1]))
    .toEqual(image);
});

const startBuiltin = (type, args, serve) =>
  startWithTools(thenAnswer({ calls: [{ name: type, arguments: args }] }), {
    serve,
  }, {
    builtinTools: { [type]: { server: "s", tool: "serve" } },
    server: { attach: false },
    limits,
  });

test.each([false, true])(
  "generated images become links (store: %s)",
  async (store) => {
    const image = await noise(160, 160).png().toBuffer();
    const paint = () => ({ content: [imageBlock(image)] });
    const { gateway } = await startBuiltin("image_generation", {
      prompt: "A cat",
    }, paint);
    const output = await converse(gateway, 12, {
      store,
      tools: [{ type: "image_generation" }],
    });
    const images = itemsOf({ output }, "image_generation_call");
    expect(images[0].result).toBe(image.toString("base64"));
    expect(images[11]).toMatchObject({ status: "completed", result: "" });
    expect(await download(images[11].url)).toEqual(image);
  },
);

test.each([
  ["code_interpreter", { code: "x" }, ({ outputs }) => outputs[0].logs],
  ["file_search", { query: "x" }, ({ results }) => results[0].text],
])("the text of %s becomes a link", async (type, args, textIn) => {
  const text = page(0).slice(0, 20_000);
  const { gateway } = await startBuiltin(type, args, () => text);
  const request = { tools: [{ type }], include: ["file_search_call.results"] };
  const items = itemsOf(
    { output: await converse(gateway, 30, request) },
    `${type}_call`,
  );
  expect(textIn(items[0])).toBe(text);
  expect(String(await download(linkIn(textIn(items[29]))))).toBe(text);
});

test("a history that is already too large gets advice that works", async () => {
  const { gateway, model } = await start();
  const turns = await Promise.all(
    Array.from({ length: 10 }, () => converse(gateway, 1)),
  );
  const input = [...turns.flat(), USER];
  const advice = expect.stringMatching(
    /limits\.requestSize.*'mcp_call'.*empty 'output'/,
  );
  expect(await gateway.refused({ input })).toMatchObject({
    status: 413,
    message: advice,
  });
  const socket = await connect(gateway);
  expect(await socket.refused({ input })).toMatchObject({
    status: 413,
    message: advice,
  });

  const emptied = input.map((item) => item.type === "mcp_call" ? { ...item, output: "" } : item);
  await gateway.create({ store: false, input: emptied });
  expect(resultsIn(model.requests.at(-1)).map((text) => text.slice(0, 5)))
    .toEqual(Array(11).fill("Page "));
});

test("seals that unpack to more than memory allows are opened from the newest", async () => {
  const size = "1 MiB";
  const { gateway, model } = await startWithTools(thenAnswer(calling("get")), {
    get: () => "a ".repeat(15_000),
  }, { limits: { inFlight: size, requestSize: size, messageSize: size } });
  await converse(gateway, 30, {}, ({ type }) => type !== "mcp_call");
  const last = model.requests.at(-1);
  // Those within half of `inFlight`, the one that crosses it, and the result of the last turn.
  expect(resultsIn(last)).toHaveLength(19);
  expect(JSON.stringify(last.messages.slice(0, 3))).toContain(
    "could not be restored",
  );
});
