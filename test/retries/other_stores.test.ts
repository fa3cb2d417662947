// Stores that cannot keep a request's record, and what a request costs one that can.
import { Effect, Layer, Record } from "effect";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { StoreError } from "../../src/domain/errors.ts";
import { Store } from "../../src/services/store/store.ts";
import { openDatabase, sqliteUrl, travel } from "../store/support.ts";
import { answerOf, mcpTool } from "../support/gateway.ts";
import { calling, DONE } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { connect, isLast } from "../support/socket.ts";
import { failingOnce, KEY, outputsOf, paying, REQUEST, RETRY, startReplicas } from "./support.ts";

const DOWN = new StoreError({ reason: "it is down" });

/** Gateways on a real store, with `change(requests)` in the place of its `requests`. */
async function start(script, change, config) {
  const url = sqliteUrl();
  const { service } = await (await openDatabase(url)).openStore();
  const forTenant = (name) => {
    const store = service.forTenant(name);
    return { ...store, requests: change(store.requests) };
  };
  const services = Layer.succeed(Store, { ...service, forTenant });
  return startReplicas(url, script, { ...config, options: { services } });
}

test("a store with no `requests` answers each request anew", async () => {
  const { a } = await start(paying, () => undefined);
  for (const [i, background] of [false, false, true].entries()) {
    const { response } = await a.stream({ background }, { ...KEY, ...RETRY });
    expect(outputsOf(response)).toEqual([`payment ${i + 1}`]);
  }
});

test("a request costs nothing with no tools, and three calls if it leaves them unused", async () => {
  const used = [];
  const counted = Record.map((method, name) => (...args) => (used.push(name), method(...args)));
  const { a } = await start(() => DONE, counted, { server: { attach: false } });
  await a.create({}, RETRY);
  await a.stream({ store: false });
  expect(used).toEqual([]);
  await a.create({ tools: [mcpTool("s")] });
  await expect.poll(() => used.filter((name) => name !== "renew"))
    .toEqual(["find", "create", "discard"]);
});

test.each(["find", "write"])("if `%s` fails, only read-only tools run", async (name) => {
  const script = (body) => resultsIn(body).length > 0 ? DONE : calling(body.messages[0].content);
  const { a, runs } = await start(script, (requests) => ({ ...requests, [name]: () => DOWN }));
  expect(answerOf(await a.create({ input: "look", store: false }))).toBe("Done.");
  expect(await a.refused({ input: "pay", store: false }))
    .toMatchObject({ status: 503, code: "store_unavailable" });
  expect(runs("pay")).toBe(0);
});

test("an attempt that was taken for dead starts no further call", async () => {
  const script = (body) => [calling("pay"), calling("mail"), DONE][resultsIn(body).length];
  const { a, b, runs, isPaying, finishPaying } = await start(
    script,
    (requests) => ({ ...requests, renew: () => Effect.succeed([]) }),
    { held: true },
  );
  const first = a.refused({ store: false });
  await isPaying;
  travel(21_000);
  await b.create({ store: false });
  finishPaying();
  expect((await first).message).toMatch(/a retry has taken over/);
  expect([runs("pay"), runs("mail")]).toEqual([1, 1]);
});

test("a key's record is free for a retry by the time that its client hears of a failure", async () => {
  const written = [];
  const { a } = await start(failingOnce(), (requests) => ({
    ...requests,
    write: (holder, change) =>
      requests.write(holder, change).pipe(
        Effect.delay("50 millis"),
        Effect.tap(() => written.push(change)),
      ),
  }));
  const { responses } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k", defaultHeaders: KEY });
  await expect(responses.stream(REQUEST).finalResponse()).rejects.toThrow(/Invalid API key/);
  expect(written.at(-1)).toMatchObject({ progress: "RanTool", release: true });
});

test("the headers of a WebSocket's handshake do not make its messages repeats", async () => {
  const { a } = await startReplicas(sqliteUrl(), paying);
  const socket = await connect(a, { headers: { ...KEY, ...RETRY } });
  for (const count of [1, 2]) {
    socket.send({ ...REQUEST, stream_id: "a" });
    const { response } = (await socket.take("a", isLast)).at(-1);
    expect(outputsOf(response)).toEqual([`payment ${count}`]);
  }
});

test("a message that repeats a failed one is its retry, in the same lane only", async () => {
  const { a } = await startReplicas(sqliteUrl(), failingOnce());
  const outputs = [];
  for (const stream_id of ["a", "b", "a"]) {
    const socket = await connect(a);
    socket.send({ ...REQUEST, stream_id });
    const events = await socket.take(stream_id, isLast);
    outputs.push(...outputsOf(events.at(-1).response));
  }
  expect(outputs).toEqual(["payment 1", "payment 2", "payment 1"]);
});
