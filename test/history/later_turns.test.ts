import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { ANN, apiKeys, BOB, functionTool, itemsOf, startWithModel } from "../support/gateway.ts";
import { noise, solid } from "../support/images.ts";
import { calling, DONE, imageBlock } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn } from "../support/model.ts";
import { expectPrefix, startPersistent } from "./support.ts";

const WIDE = await solid(2600, 40).png().toBuffer();
const PHOTO = await noise(40, 40).png().toBuffer();
const PHOTO_URL = `data:image/png;base64,${PHOTO.toString("base64")}`;
const LONG = `${"filler ".repeat(6000)}the needle is here${" filler".repeat(6000)}`;

const TOOLS = {
  shoot: () => ({
    content: [{ type: "text", text: "A view" }, imageBlock(WIDE), imageBlock(PHOTO)],
  }),
  read: () => LONG,
  fail: () => ({ isError: true, content: [{ type: "text", text: "Out of film" }] }),
};

const QUESTION = user([
  { type: "input_text", text: "Compare" },
  { type: "input_image", image_url: PHOTO_URL },
]);

/** The ways in which a client can go on from a response. */
const CONTINUATIONS = {
  previous_response_id: ({ id }) => ({ previous_response_id: id, input: [user("more")] }),
  references: ({ output }) => ({
    input: [QUESTION, ...output.map(({ id }) => ({ id })), user("more")],
  }),
  "whole items": ({ output }) => ({ input: [QUESTION, ...output, user("more")] }),
};

describe.each(APIS)("over a %s upstream", (api) => {
  const ROUNDS = [
    { reasoning: "Hmm.", text: "Looking.", ...calling("shoot", "unknown", "fail") },
    calling("unknown"),
    calling("read"),
  ];
  const script = (_, position) => ROUNDS[position] ?? DONE;

  test("a later turn has the same model view, byte for byte, even after a restart", async () => {
    const { gateway, model, restart } = await startPersistent(script, TOOLS, { api });
    const { response } = await gateway.stream({ input: [QUESTION] });
    const last = model.requests.at(-1);
    expect([resultsIn(last).length, imagesIn(last).length]).toEqual([5, 3]);

    const goOn = async (through) => {
      for (const continuation of Object.values(CONTINUATIONS)) {
        const next = await through.create(continuation(response));
        expectPrefix(last, model.requests.at(-1));
        await through.create({ previous_response_id: next.id });
        expectPrefix(model.requests.at(-2), model.requests.at(-1));
      }
    };
    await goOn(gateway);
    await goOn(await restart());
  });

  test("a stateless client has the same model view, except for images that have left the spool", async () => {
    const { gateway, model, restart } = await startPersistent(script, TOOLS, { api });
    const { output } = await gateway.create({ input: [QUESTION], store: false });
    const last = model.requests.at(-1);
    const kept = output.filter(({ type }) => !type.startsWith("mcp_"));
    const next = { input: [QUESTION, ...kept, user("more")], store: false };
    await gateway.create(next);
    expectPrefix(last, model.requests.at(-1));

    await (await restart()).create(next);
    expect(imagesIn(model.requests.at(-1))).toEqual([PHOTO_URL]);
    expect(resultsIn(model.requests.at(-1)).slice(1)).toEqual(resultsIn(last).slice(1));
    expect(resultsIn(model.requests.at(-1))[0]).toMatch(/A view[^]*no longer kept/);
  });

  test("a round with the client's call and the gateway's stays one round", async () => {
    const round = { calls: [{ name: "f", id: "c1" }, { name: "s__fail" }] };
    const { gateway, model } = await startPersistent([round, DONE, DONE], TOOLS, { api });
    const tools = [functionTool("f")];
    const first = await gateway.create({ tools });
    const output = [{ type: "input_image", image_url: PHOTO_URL }];
    const second = await gateway.create({
      tools,
      previous_response_id: first.id,
      input: [{ type: "function_call_output", call_id: "c1", output }],
    });
    await gateway.create({ tools, previous_response_id: second.id });

    expect(resultsIn(model.requests[1])).toHaveLength(2);
    expect(imagesIn(model.requests[1])).toEqual([PHOTO_URL]);
    expectPrefix(model.requests[1], model.requests[2]);
  });
});

test("media links and read_tool_output outlast a restart and the response's deletion", async () => {
  const reading = ({ messages }) => {
    const [, id] = /with the id (\w+)/.exec(JSON.stringify(messages));
    return { calls: [{ name: "read_tool_output", arguments: { id, search: "needle" } }] };
  };
  const { gateway, model, restart } = await startPersistent(
    (body, position) =>
      position === 0 ? calling("shoot", "read") : position === 3 ? reading(body) : DONE,
    TOOLS,
    { apiKeys },
  );
  const first = await gateway.create({}, ANN);
  const second = await gateway.create({ previous_response_id: first.id }, ANN);
  const remove = ({ url }, { id }) =>
    fetch(`${url}/v1/responses/${id}`, { method: "DELETE", headers: ANN });
  await remove(gateway, first);

  const again = await restart();
  const [link] = /\/v1\/media\/\w+/.exec(itemsOf(first, "mcp_call")[0].output);
  const download = (headers) => fetch(again.url + link, { headers });
  const http = await download(ANN);
  expect(http.headers.get("content-type")).toBe("image/png");
  expect(Buffer.from(await http.arrayBuffer())).toEqual(WIDE);
  expect((await download(BOB)).status).toBe(404);

  const third = await again.create({ previous_response_id: second.id }, ANN);
  expectPrefix(model.requests[1], model.requests[3]);
  expect(resultsIn(model.requests[4]).at(-1)).toContain("the needle is here");

  await Promise.all([second, third].map((response) => remove(again, response)));
  expect((await download(ANN)).status).toBe(404);
});

test("a generated image reads back whole, and the model still gets only its summary", async () => {
  const drawing = { calls: [{ name: "image_generation", arguments: { prompt: "A cat" } }] };
  const { gateway, model, restart } = await startPersistent(
    [drawing, DONE, DONE, DONE],
    { paint: () => ({ content: [imageBlock(PHOTO)] }) },
    {
      server: { attach: false },
      builtinTools: { image_generation: { server: "s", tool: "paint" } },
    },
  );
  const tools = [{ type: "image_generation" }];
  const response = await gateway.create({ tools });
  const again = await restart();
  const read = async (path) => (await fetch(`${again.url}/v1/responses/${path}`)).json();
  expect(response.output[0].result).toBe(PHOTO.toString("base64"));
  expect(await read(response.id)).toEqual(response);

  const { id } = await again.create({ tools, input: [user("hi"), { id: response.output[0].id }] });
  expectPrefix(model.requests[1], model.requests[2]);
  expect((await read(`${id}/input_items`)).data[0]).toEqual(response.output[0]);
});

test("if a client shortens a result, the model sees the shorter version", async () => {
  const { gateway, model } = await startPersistent([calling("read"), DONE, DONE], TOOLS);
  const [call] = itemsOf(await gateway.create(), "mcp_call");
  await gateway.create({ input: [user("hi"), { ...call, output: "Too long." }, user("more")] });
  expect(resultsIn(model.requests[2])).toEqual(["Too long."]);
});

test("a client's own ids never bring in an item of another conversation", async () => {
  const { gateway, model } = await startPersistent(() => DONE, TOOLS);
  const exchange = (args, output) => [
    user("hi"),
    { id: "fc_1", type: "function_call", call_id: "c1", name: "f", arguments: args },
    { id: "fco_1", type: "function_call_output", call_id: "c1", output },
  ];
  await gateway.create({ input: exchange('{"of":"heron"}', "a heron") });
  await gateway.create({ input: exchange("", "") });
  expect(JSON.stringify(model.requests[1])).not.toContain("heron");
});

test("an item of an unknown type goes upstream unchanged on a later, stored turn", async () => {
  const { gateway, model } = await startWithModel([DONE, DONE], { api: "responses" });
  const { id } = await gateway.create({ input: [user("hi"), { type: "memo" }, user("And?")] });
  await gateway.create({ previous_response_id: id, input: "More." });
  expect(model.requests.map(({ input }) => input[1])).toEqual([{ type: "memo" }, { type: "memo" }]);
});
