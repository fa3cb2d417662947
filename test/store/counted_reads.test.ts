// What is read from the store for a client is counted in `limits.inFlight` before it is read.
import { Effect, Layer, Stream } from "effect";
import { expect, test } from "vitest";
import { Gateway } from "../../src/mod.ts";
import { InFlight } from "../../src/services/admission/in_flight.ts";
import { Store } from "../../src/services/store/store.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { ANN, answerOf, apiKeys, eventsOf, startWithModel } from "../support/gateway.ts";
import { startModel } from "../support/model.ts";
import { begin, openDatabase, range, sqliteUrl, untilTestEnds } from "./support.ts";

const TEXT = "word ".repeat(40_000);
const limits = { inFlight: "2 MiB", requestSize: "1 MiB", messageSize: "1 MiB" };
const KEYED = { ...ANN, "idempotency-key": "k" };

/** A gateway whose store notes, for each large read, its size and what was counted before it. */
async function start() {
  const { service } = await (await openDatabase(sqliteUrl())).openStore();
  const reads = [];
  const noted = (read) => (...args) =>
    Effect.flatMap(InFlight, (budget) => {
      const counted = budget.used();
      return Effect.tap(read(...args), (found) => {
        const size = JSON.stringify(found)?.length;
        if (size > TEXT.length) reads.push({ size, counted });
      });
    });
  const forTenant = (name) => {
    const { responses, events, requests, ...rest } = service.forTenant(name);
    return {
      ...rest,
      responses: {
        ...responses,
        get: noted(responses.get),
        inputItems: noted(responses.inputItems),
      },
      events: { ...events, read: noted(events.read) },
      requests: { ...requests, readEvents: noted(requests.readEvents) },
    };
  };
  const options = { services: Layer.succeed(Store, { ...service, forTenant }) };
  const { gateway } = await startWithModel(() => ({ text: TEXT }), { apiKeys, limits, options });
  return { gateway, reads };
}

const get = (path, method = "GET") => ({ url }, { id }) =>
  fetch(`${url}/v1/responses/${id}${path}`, { method, headers: ANN });
const repeat = (stream) => ({ post }, { fields }) =>
  post({ ...fields, stream }, { headers: KEYED });

test.each([
  ["followers", { background: true }, get("?stream=true")],
  ["retrievals", {}, get("")],
  ["cancels", { background: true }, get("/cancel", "POST")],
  ["pages of items", { input: TEXT }, get("/input_items")],
  ["repeats", {}, repeat(false)],
  ["streamed repeats", {}, repeat(true)],
  ["repeats in the background", { background: true }, repeat(false)],
  ["streamed repeats in the background", { background: true }, repeat(true)],
])("%s that do not all fit at once take turns", async (_, fields, read) => {
  const { gateway, reads } = await start();
  const { response: { id } } = await gateway.stream(fields, KEYED);
  reads.length = 0;
  await Promise.all(
    range(12).map(async () => {
      const http = await read(gateway, { id, fields });
      const body = await http.text();
      expect([http.status, body.includes(TEXT)]).toEqual([200, true]);
      if (!body.startsWith("{")) expect(answerOf(checkStream(eventsOf(body))) === TEXT).toBe(true);
    }),
  );
  expect(reads.length).toBeGreaterThanOrEqual(12);
  for (const { size, counted } of reads) {
    expect(size).toBeLessThan(TEXT.length * 1.1);
    expect(counted).toBeGreaterThan(size);
    expect(counted).toBeLessThanOrEqual(2 * 2 ** 20);
  }
});

test("an embedder's follower is counted for its tenant until it has taken each event", async () => {
  const { url } = await startModel(() => ({ text: TEXT }));
  const config = { upstreams: { local: { url } }, apiKeys, limits };
  const services = await untilTestEnds(Layer.build(Gateway.layer(config)));
  const [gateway, budget] = Effect.runSync(
    Effect.provide(Effect.all([Gateway, InFlight]), services),
  );
  const caller = { tenant: "ann" };
  const { starting: { id }, events } = await untilTestEnds(
    gateway.open({ model: "m", input: "hi", background: true }, caller),
  );
  await Effect.runPromise(Stream.runDrain(events));
  await expect.poll(budget.used).toBe(0);

  const spare = (tenant) => budget.account(tenant).spare();
  const idle = spare("ann");
  const taken = await Stream.unwrap(gateway.resume(id, -1, caller)).pipe(
    Stream.filter((event) => JSON.stringify(event).length > TEXT.length),
    Stream.map((
      { type },
    ) => [type, idle - spare("ann") > TEXT.length, spare("bob") > spare("ann")]),
    Stream.runCollect,
    Effect.runPromise,
  );
  expect([...taken].slice(-2)).toEqual([
    ["response.output_item.done", true, true],
    ["response.completed", true, true],
  ]);
  expect(budget.used()).toBe(0);
});

test("a page of events keeps to its size, and says what the next one needs", async () => {
  const store = (await (await openDatabase(sqliteUrl())).openStore()).forTenant("ann");
  await begin(store, "a");
  const events = ["a", TEXT, "b"].map((delta, sequence_number) => ({ delta, sequence_number }));
  await store.events.append("a", events);
  const nextSize = JSON.stringify([events[1]]).length;
  expect(await store.events.read("a", -1, 1000)).toMatchObject({ events: [events[0]], nextSize });
  expect(await store.events.read("a", 0, 1000)).toMatchObject({ events: [], nextSize });
  expect((await store.events.read("a", 0, nextSize)).events).toEqual([events[1]]);
});
