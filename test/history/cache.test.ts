// What later turns reuse of a history, and that the model cannot tell.
import { Effect, Layer, Option } from "effect";
import { describe, expect, test } from "vitest";
import { ImageBudget, Sealer, Store } from "../../src/mod.ts";
import { Config } from "../../src/services/config.ts";
import { HistoryCache } from "../../src/services/history_cache.ts";
import { ANN, apiKeys, BOB, startGateway, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools, thenAnswer } from "../support/mcp.ts";
import { APIS, imagesIn, startModel } from "../support/model.ts";
import { testLayer } from "../support/stages.ts";

const NO_CACHE = { historyCache: 1 };

const png = (seed, edge = 100) => noise(edge, edge, seed).png().toBuffer();
const dataUrl = (bytes) => `data:image/png;base64,${bytes.toString("base64")}`;
const user = (...urls) => ({
  role: "user",
  content: [
    { type: "input_text", text: "Look." },
    ...urls.map((image_url) => ({ type: "input_image", image_url })),
  ],
});

/** Services that count the images which are fitted, and the media that is read from the store. */
function counting() {
  const counts = { fitted: 0, read: 0 };
  const images = Effect.map(ImageBudget, ({ fit }) => ({
    fit: (sources, limits) => (counts.fitted += sources.length, fit(sources, limits)),
  }));
  const store = Effect.map(Store, (store) => ({
    ...store,
    forTenant: (name) => {
      const own = store.forTenant(name);
      return { ...own, findMedia: (ids) => (counts.read += ids.length, own.findMedia(ids)) };
    },
  }));
  const services = Layer.merge(Layer.effect(ImageBudget, images), Layer.effect(Store, store));
  return { counts, options: { services } };
}

describe.each(APIS)("over a %s upstream", (api) => {
  test.each([true, false])("the cache changes no request, with store: %s", async (store) => {
    const [plain, wrapped, large, bare] = await Promise.all([png(1), png(2), png(3, 300), png(4)]);
    const turns = [
      user(dataUrl(plain)),
      user(dataUrl(wrapped).replace(/.{76}/g, "$&\n")),
      user(dataUrl(large), dataUrl(plain)),
      user(bare.toString("base64")),
      user(dataUrl(plain).replace("image/png", "image/jpeg"), "data:image/png;base64,*"),
      user(),
      user(),
    ];
    const requestsWith = async (limits) => {
      const upstream = { images: { maxEdge: 256 } };
      const { gateway, model } = await startWithModel(() => DONE, { api, upstream, limits });
      let previous_response_id;
      for (const [i, turn] of turns.entries()) {
        const input = store ? [turn] : turns.slice(0, i + 1);
        const { id } = await gateway.create({ store, previous_response_id, input });
        if (store) previous_response_id = id;
      }
      return model.requests;
    };
    const cached = await requestsWith({});
    expect(imagesIn(cached.at(-1))).toHaveLength(6);
    expect(JSON.stringify(cached)).toBe(JSON.stringify(await requestsWith(NO_CACHE)));
  });
});

test("a client's image is fitted once, however often it is sent", async () => {
  const { counts, options } = counting();
  const { gateway, model } = await startWithModel(() => DONE, { options });
  const urls = await Promise.all([1, 2, 3].map(async (seed) => dataUrl(await png(seed))));
  for (const length of [1, 2, 3]) {
    await gateway.create({ store: false, input: urls.slice(0, length).map((url) => user(url)) });
  }
  expect(imagesIn(model.requests[2])).toEqual(urls);
  expect(counts.fitted).toBe(3);
});

test.each([["is", {}, 0], ["is not", NO_CACHE, 1]])(
  "a stored image %s sent from memory on later turns",
  async (_, limits, times) => {
    const { counts, options } = counting();
    const { gateway, model } = await startWithModel(() => DONE, { options, limits });
    const url = dataUrl(await png(1));
    const first = await gateway.create({ input: [user(url)] });
    const second = await gateway.create({ previous_response_id: first.id });
    Object.assign(counts, { fitted: 0, read: 0 });
    await gateway.create({ previous_response_id: second.id });
    expect(imagesIn(model.requests[2])).toEqual([url]);
    // It is read once to be fitted, and once to be sent.
    expect(counts).toEqual({ fitted: times, read: 2 * times });
  },
);

test("a tool's image is the same on every later turn", async () => {
  const bytes = await png(1);
  const { gateway, model } = await startWithTools(
    (body, position) => position < 2 ? thenAnswer(calling("look"))(body) : DONE,
    { look: () => ({ content: [imageBlock(bytes)] }) },
  );
  let { id } = await gateway.create();
  for (let turn = 0; turn < 3; turn++) {
    ({ id } = await gateway.create({ previous_response_id: id }));
  }
  expect(model.requests.slice(1).map(imagesIn)).toEqual(Array(4).fill([dataUrl(bytes)]));
});

test("an image that fits one upstream is still scaled down for another", async () => {
  const model = await startModel(() => DONE);
  const gateway = await startGateway({
    upstreams: {
      large: { url: model.url, models: ["large"] },
      small: { url: model.url, models: ["small"], images: { maxEdge: 256 } },
    },
  });
  const url = dataUrl(await png(1, 300));
  for (const name of ["large", "small", "large"]) {
    await gateway.create({ model: name, store: false, input: [user(url)] });
  }
  expect(model.requests.map((body) => imagesIn(body)[0] === url)).toEqual([true, false, true]);
});

test("one tenant's images are not cached for another", async () => {
  const { counts, options } = counting();
  const { gateway } = await startWithModel(() => DONE, { options, apiKeys });
  const body = { store: false, input: [user(dataUrl(await png(1)))] };
  const fitted = [];
  for (const caller of [ANN, ANN, BOB, BOB]) {
    await gateway.create(body, caller);
    fitted.push(counts.fitted);
  }
  expect(fitted).toEqual([1, 1, 2, 2]);
});

test("a seal is opened once, and then still only for its own tenant", () =>
  Effect.gen(function* () {
    const { seal, open } = yield* Sealer;
    const blob = seal("ann", { _tag: "Cut", images: 1 });
    const first = Option.getOrThrow(open("ann", blob));
    expect(Option.getOrThrow(open("ann", blob))).toBe(first);
    expect(open("bob", blob)).toEqual(Option.none());
  }).pipe(Effect.provide(testLayer()), Effect.runPromise));

test("the cache keeps the newest entries within its limit, and no entry that is too large", () =>
  Effect.gen(function* () {
    const { base64 } = yield* HistoryCache;
    const keys = [..."abcdefghij"];
    for (const key of keys) base64.set("ann", key, new Uint8Array(10_000));
    base64.set("ann", "large", new Uint8Array(20_000));
    expect([...keys, "large"].filter((key) => base64.get("ann", key))).toEqual([..."ghij"]);
  }).pipe(
    Effect.provide(
      Layer.provide(HistoryCache.layer, Config.layer({ limits: { historyCache: 160_000 } })),
    ),
    Effect.runPromise,
  ));
