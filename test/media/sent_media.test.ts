// What a model server and an embedder's services receive of the media that a history refers to.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Effect, Layer, Stream } from "effect";
import { describe, expect, onTestFinished, test } from "vitest";
import { ImageBudget, Store, Upstream } from "../../src/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { paddedPdf, TAKES_FILES } from "../documents/support.ts";
import { answerOf, inFlightOf, startGateway, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { APIS, imagesIn, refusal } from "../support/model.ts";

const MiB = 2 ** 20;
const dataUrl = (bytes, type = "image/png") => `data:${type};base64,${bytes.toString("base64")}`;
const picture = async (seed, edge = 200) => dataUrl(await noise(edge, edge, seed).png().toBuffer());
const pdf = (seed, size = 100_001) => dataUrl(paddedPdf(`File ${seed}`, size), "application/pdf");
const upstream = TAKES_FILES;

const image = (image_url) => ({ type: "input_image", image_url });
const file = (file_data) => ({ type: "input_file", filename: "a.pdf", file_data });
const user = (...content) => ({ role: "user", content });
const filesIn = (body) =>
  (body.messages ?? body.input).flatMap(({ content, output }) => content ?? output ?? [])
    .flatMap((part) => (part.file ?? part).file_data ?? []);
const answered = (call_id, output) => [
  { type: "function_call", call_id, name: "shot", arguments: "{}" },
  { type: "function_call_output", call_id, output },
];

/** Replaces a default service with one that `wrap` makes of it. */
const wrapping = (tag, wrap) => Layer.effect(tag, Effect.map(tag, wrap));
const wrappingStore = (wrap) =>
  wrapping(Store, (store) => ({ ...store, forTenant: (name) => wrap(store.forTenant(name)) }));

describe.each(APIS)("over a %s upstream", (api) => {
  test("every kind of media is sent whole, with its length, and the same on later turns", async () => {
    const [own, fromTool, fromFunction, asString] = await Promise.all(
      [1, 2, 3, 4].map((seed) => picture(seed)),
    );
    const toolImage = imageBlock(Buffer.from(fromTool.split(",")[1], "base64"));
    const { gateway, model } = await startWithTools(
      [calling("look"), DONE, DONE],
      { look: () => ({ content: [toolImage] }) },
      { api, upstream },
    );
    // Each length of padding, and bare base64.
    const files = [pdf(1, 99_999), pdf(2, 100_000), pdf(3).split(",")[1]];
    const input = [
      user({ type: "input_text", text: "Gruß 語" }, image(own), ...files.slice(1).map(file)),
      ...answered("a", [image(fromFunction), file(files[0])]),
      ...answered("b", asString),
    ];
    const { id } = await gateway.create({ input });
    await gateway.create({ previous_response_id: id });

    const [, before, after] = model.requests;
    expect(imagesIn(after)).toEqual([own, fromFunction, asString, fromTool]);
    expect(filesIn(after)).toEqual([...files.slice(1), files[0]]);
    const prompt = (body) => JSON.stringify(body.messages ?? body.input).slice(0, -1);
    expect(prompt(after).startsWith(prompt(before))).toBe(true);
    expect(model.calls[2].headers).not.toHaveProperty("transfer-encoding");
    expect(model.calls[2].headers["content-length"])
      .toBe(String(Buffer.byteLength(JSON.stringify(after))));
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  });

  test("a request is sent whole again after a refusal and after a lost connection", async () => {
    const { gateway, model } = await startWithModel([
      DONE,
      (response) => response.destroy(),
      refusal(400, "Unsupported parameter: 'temperature' is not supported with this model."),
      DONE,
    ], { api, upstream });
    const url = await picture(1);
    const { id } = await gateway.create({ input: [user(image(url), file(pdf(1)))] });
    await gateway.create({ previous_response_id: id, temperature: 0.5 });
    expect(model.requests.map((body) => [imagesIn(body), filesIn(body)]))
      .toEqual(Array(4).fill([[url], [pdf(1)]]));
  });
});

test("items that go upstream unread keep their images, which are not loaded with the history", async () => {
  const histories = [];
  const services = wrappingStore((store) => ({
    ...store,
    responses: {
      ...store.responses,
      history: (id) => Effect.tap(store.responses.history(id), (found) => histories.push(found)),
    },
  }));
  const { gateway, model } = await startWithModel(() => DONE, {
    api: "responses",
    upstream: { profile: "openai" },
    options: { services },
  });
  const [image_url, generated] = [await picture(1), (await picture(2)).split(",")[1]];
  const input = [
    user(file(pdf(1))),
    { type: "image_generation_call", id: "ig_1", status: "completed", result: generated },
    { type: "computer_call", id: "cu_1", call_id: "c", action: { type: "screenshot" } },
    {
      type: "computer_call_output",
      call_id: "c",
      output: { type: "computer_screenshot", image_url },
    },
  ];
  const { id } = await gateway.create({ input });
  await gateway.create({ previous_response_id: id });
  expect(model.requests[1].input.slice(1, 4)).toEqual(input.slice(1));
  expect(JSON.stringify(histories).length).toBeLessThan(2000);
});

test("an item that a server refuses is said as text, without its base64", async () => {
  const { gateway, model } = await startWithModel(
    ({ input }) => input[0].type === "scan_call" ? refusal(400, "Unknown input item type") : DONE,
    { api: "responses", upstream: { profile: "openai" } },
  );
  const image_url = await picture(1);
  await gateway.create({
    input: [
      { type: "scan_call", call_id: "c" },
      { type: "scan_call_output", call_id: "c", output: { image_url } },
    ],
  });
  const [prefix, { length }] = image_url.split(",");
  expect(JSON.parse(model.requests.at(-1).input[1].output))
    .toEqual({ image_url: `${prefix},[${length} characters of base64 left out]` });
});

test("an item with a file is not added twice when the client sends it again", async () => {
  const { gateway, model } = await startWithModel(() => DONE, { upstream });
  const [same, other] = [1, 2].map((seed) => ({ id: "mine", ...user(file(pdf(seed))) }));
  const { id } = await gateway.create({ input: [same] });
  await gateway.create({ previous_response_id: id, input: [same, other] });
  expect(filesIn(model.requests[1])).toEqual([pdf(1), pdf(2)]);
});

test("a compaction holds the stored files that it keeps", async () => {
  const { gateway, model } = await startWithModel(() => DONE, { upstream });
  const url = await picture(1);
  const { id } = await gateway.create({ input: [user(file(pdf(1)), image(url))] });
  const body = JSON.stringify({ model: "m", previous_response_id: id });
  const http = await fetch(`${gateway.url}/v1/responses/compact`, { method: "POST", body });
  const { output } = await http.json();
  await fetch(`${gateway.url}/v1/responses/${id}`, { method: "DELETE" });
  await gateway.create({ input: [...output, { role: "user", content: "Go on." }] });
  expect([filesIn(model.requests.at(-1)), imagesIn(model.requests.at(-1))])
    .toEqual([[pdf(1)], [url]]);
});

test("a response goes on with notes when the media of its history is deleted", async () => {
  const first = {};
  const remove = async () =>
    (await fetch(`${gateway.url}/v1/responses/${first.id}`, { method: "DELETE" })).statusText;
  const { gateway, model } = await startWithTools([DONE, calling("remove"), DONE], { remove }, {
    upstream,
  });
  first.id = (await gateway.create({ input: [user(image(await picture(1)), file(pdf(1)))] })).id;
  expect(answerOf(await gateway.create({ previous_response_id: first.id, store: false })))
    .toBe("Done.");
  expect(model.requests[2].messages[0].content)
    .toBe(
      "[An image was shown here, and is no longer kept.]\n\n[A file was here, and is no longer kept.]",
    );
});

/** A model whose `onRequest` decides when to read a body. It returns true if it has answered. */
async function startUnhurriedModel(onRequest) {
  const requests = [];
  const server = createServer(async (request, response) => {
    if (request.method === "GET") return response.end('{"data":[]}');
    if (await onRequest(request, response)) return;
    requests.push(await json(request).catch(() => undefined));
    response.end(encodeAnswer("chat", DONE));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return {
    requests,
    upstreams: { local: { url: `http://127.0.0.1:${server.address().port}`, ...upstream } },
  };
}

test("a response holds one file at a time, counts it, and lets it go when its client leaves", async () => {
  const [stalled, never] = [latch(), latch()];
  const { requests, upstreams } = await startUnhurriedModel(() => {
    if (requests.length < 3) return false;
    stalled.open();
    return never.opened;
  });
  const gateway = await startGateway({ upstreams });
  let previous_response_id;
  for (const seed of [1, 2, 3]) {
    const input = [user(file(pdf(seed, 12 * MiB)))];
    previous_response_id = (await gateway.create({ input, previous_response_id })).id;
  }

  const abort = new AbortController();
  const answer = gateway.post({ previous_response_id }, { signal: abort.signal }).catch(() => {});
  await stalled.opened;
  await expect.poll(async () => Math.floor(await inFlightOf(gateway) / MiB)).toBe(12);
  abort.abort();
  await answer;
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("a server that refuses a body before it has read it is sent a smaller one", async () => {
  const { requests, upstreams } = await startUnhurriedModel(({ headers }, response) =>
    headers["content-length"] > 5 * MiB && response.writeHead(413).end("Request Entity Too Large")
  );
  const gateway = await startGateway({ upstreams });
  let previous_response_id;
  const urls = await Promise.all([1, 2, 3].map((seed) => picture(seed, 700)));
  for (const url of urls) {
    const input = [user(image(url))];
    previous_response_id = (await gateway.create({ input, previous_response_id })).id;
  }
  expect(imagesIn(requests.at(-1))).toEqual(urls.slice(2));
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

describe("an embedder's", () => {
  /** Runs a turn that has stored media and takes a screenshot, and gives the URLs of all three. */
  async function secondTurn(options) {
    const [own, shot] = [await picture(1), await noise(90, 90).png().toBuffer()];
    const { gateway, model } = await startWithTools(
      [DONE, calling("look"), DONE],
      { look: () => ({ content: [imageBlock(shot)] }) },
      { options, upstream },
    );
    const { id } = await gateway.create({ input: [user(image(own), file(pdf(1)))] });
    await gateway.create({ previous_response_id: id });
    expect(imagesIn(model.requests[2])).toEqual([own, dataUrl(shot)]);
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
    return [own, pdf(1), dataUrl(shot)];
  }
  const mediaIn = (context) =>
    context.flatMap(({ parts = [] }) => parts).flatMap((part) =>
      part.url ?? part.file?.file_data ?? []
    );

  test("Upstream is given data URLs", async () => {
    let seen;
    const services = wrapping(Upstream, (upstream) => ({
      ...upstream,
      call: (route, request, options) => {
        seen = request.context;
        return upstream.call(route, request, options);
      },
    }));
    const urls = await secondTurn({ services });
    expect(mediaIn(seen)).toEqual(urls);
  });

  test("afterExecute is given data URLs", async () => {
    let seen;
    const urls = await secondTurn({
      afterExecute: (events, { state }) => Stream.onStart(events, Effect.sync(() => seen = state)),
    });
    expect(mediaIn(seen.context)).toEqual(urls);
  });

  test("ImageBudget is given the bytes of each image", async () => {
    const seen = new Set();
    const services = wrapping(ImageBudget, (budget) => ({
      fit: (sources, limits) => {
        for (const bytes of sources) seen.add(dataUrl(Buffer.from(bytes)));
        return budget.fit(sources, limits);
      },
    }));
    const [own, , shot] = await secondTurn({ services });
    expect([...seen]).toEqual([own, shot]);
  });

  test("Store is given data URLs, and need not know the size of its media", async () => {
    const inputs = [];
    const services = wrappingStore(({ findMediaSizes: _, responses, ...store }) => ({
      ...store,
      responses: {
        ...responses,
        begin: (start) => Effect.tap(responses.begin(start), () => inputs.push(start.input)),
      },
    }));
    const [own, document] = await secondTurn({ services });
    expect(inputs[0]).toMatchObject([{ item: user(image(own), file(document)) }]);
  });

  test("Upstream has its media counted for as long as the response runs", async () => {
    const finish = latch();
    const services = wrapping(Upstream, (upstream) => ({
      ...upstream,
      call: (...args) => upstream.call(...args),
    }));
    const { gateway, model } = await startWithModel([
      DONE,
      (response) => finish.opened.then(() => response.end(encodeAnswer("chat", DONE))),
    ], { options: { services }, upstream });
    const { id } = await gateway.create({ input: [user(file(pdf(1, 3 * MiB)))] });
    const answer = gateway.create({ previous_response_id: id });
    await expect.poll(() => model.requests.length).toBe(2);
    expect(Math.floor(await inFlightOf(gateway) / MiB)).toBe(4);
    finish.open();
    await answer;
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  });
});
