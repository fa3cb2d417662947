import OpenAI from "openai";
import { expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { HOUR, travel } from "../store/support.ts";
import { ANN, answerOf, apiKeys, BOB, ended } from "../support/gateway.ts";
import { heldTurn } from "../support/model.ts";
import {
  failingOnce,
  KEY,
  outputsOf,
  paying,
  REQUEST,
  sdkWithFault,
  sendAndLeave,
  startReplicas,
  UNKNOWN,
} from "./support.ts";

const KINDS = [{ store: true }, { store: false }, { background: true }];

const sdkOf = ({ url }) =>
  new OpenAI({ baseURL: `${url}/v1`, apiKey: "k", defaultHeaders: KEY, maxRetries: 0 }).responses;

/** Requests with an `Idempotency-Key`. `newUrl` gives the URL of an empty store. */
export function keyedRetries(newUrl) {
  const start = async (...args) => startReplicas(await newUrl(), ...args);

  test.each(KINDS)("a repeat gets the finished response after a restart (%j)", async (fields) => {
    const { a, start: restart, runs, model } = await start(paying);
    const { events, response } = await a.stream(fields, KEY);
    await a.stop();
    const b = await restart();
    expect((await b.stream(fields, KEY)).events).toEqual(events);
    expect(await b.create(fields, KEY)).toEqual(response);
    expect([runs("pay"), model.requests.length]).toEqual([1, 2]);
  });

  test.each(KINDS)("a repeat joins the running response live (%j)", async (fields) => {
    const held = heldTurn("one ", "two");
    const { a, b, model } = await start([held.turn]);
    const first = a.stream(fields, KEY);
    await expect.poll(() => model.requests).toHaveLength(1);
    const events = [];
    for await (const event of await sdkOf(b).create({ ...REQUEST, ...fields, stream: true })) {
      events.push(event);
      if (event.type === "response.output_text.delta") held.release();
    }
    expect(answerOf(checkStream(events))).toBe("one two");
    expect(events).toEqual((await first).events);
  });

  test("requests that arrive together make one response", async () => {
    const { a, b, runs } = await start(paying);
    const all = await Promise.all(
      [a, b, a, b].flatMap((gateway) => [
        gateway.create({}, KEY),
        gateway.stream({}, KEY).then(({ response }) => response),
      ]),
    );
    expect([all, runs("pay")]).toEqual([all.map(() => all[0]), 1]);
  });

  test("the SDK's time-out does not cut a call off", async () => {
    const { a, runs, finishPaying, untilWatched } = await start(paying, { held: true });
    const responses = await sdkWithFault(a, undefined, { timeout: 2000, defaultHeaders: KEY });
    const retried = responses.create(REQUEST).then(outputsOf);
    await untilWatched();
    finishPaying();
    expect([await retried, runs("pay")]).toEqual([["payment 1"], 1]);
    await expect.poll(() =>
      a.logs.filter((line) => /outcome=completed/.test(line) && !/Tool call/.test(line))
    )
      .toEqual([expect.stringMatching(/client had left.*response=resp_/)]);
  });

  test.each(KINDS)(
    "a repeat of a failed response goes on from its results (%j)",
    async (fields) => {
      const { a, b, runs } = await start(failingOnce());
      expect((await a.stream(fields, KEY)).response.status).toBe("failed");
      const { response } = await b.stream(fields, KEY);
      expect([response.status, outputsOf(response)]).toEqual(["completed", ["payment 1"]]);
      expect([await a.create(fields, KEY), runs("pay")]).toEqual([response, 1]);
    },
  );

  test("a waiting repeat goes on if the first process stops during a call", async () => {
    const { a, b, runs, isPaying, untilWatched } = await start(paying, { held: true });
    await sendAndLeave(a, {}, isPaying, KEY);
    const repeat = b.create({}, KEY);
    await untilWatched();
    await a.stop();
    expect([outputsOf(await repeat), runs("pay")]).toEqual([[UNKNOWN], 1]);
  });

  test("a repeat does not revive a background response that was cancelled", async () => {
    const { a, b, isPaying } = await start(paying, { held: true });
    const { id } = await a.create({ background: true }, KEY);
    await isPaying;
    await sdkOf(a).cancel(id);
    expect(await b.create({ background: true }, KEY)).toEqual(await ended(a, id));
  });

  test("the same key with another body is an error, while it runs and afterwards", async () => {
    const { a, b, runs, isPaying, finishPaying } = await start(paying, { held: true });
    const error = { status: 422, code: "idempotency_key_reused" };
    const first = a.create({}, KEY);
    await isPaying;
    expect(await b.refused({ input: "other" }, KEY)).toMatchObject(error);
    finishPaying();
    await first;
    expect(await b.refused({ background: true }, KEY)).toMatchObject(error);
    expect(runs("pay")).toBe(1);
  });

  test("a request that is refused leaves its key unused", async () => {
    const { a } = await start(paying);
    expect((await a.refused({ previous_response_id: "resp_0" }, KEY)).status).toBe(400);
    expect((await a.create({}, KEY)).status).toBe("completed");
    expect((await a.refused({}, { "idempotency-key": "k".repeat(256) })).code)
      .toBe("invalid_idempotency_key");
  });

  test("a key is one tenant's, and lasts 24 hours", async () => {
    const { a, kept, start: restart } = await start(paying, { apiKeys });
    const paymentOf = async (headers) =>
      outputsOf(await a.create({ store: false }, { ...KEY, ...headers }))[0];
    expect(await paymentOf(ANN)).toBe("payment 1");
    expect(await paymentOf(BOB)).toBe("payment 2");
    expect(await paymentOf({ ...ANN, "idempotency-key": "order-2" })).toBe("payment 3");
    travel(23 * HOUR);
    expect(await paymentOf(ANN)).toBe("payment 1");
    travel(2 * HOUR);
    expect(await paymentOf(ANN)).toBe("payment 4");
    travel(25 * HOUR);
    await restart();
    await expect.poll(kept).toEqual([]);
  });

  test("deleting a failed response does not free the key of its retry", async () => {
    const { a, runs } = await start(failingOnce());
    const failed = (await a.stream({}, KEY)).response;
    const retried = await a.create({}, KEY);
    await sdkOf(a).delete(failed.id);
    expect([await a.create({}, KEY), runs("pay")]).toEqual([retried, 1]);
  });

  test("deleting a response deletes what its key kept", async () => {
    const { a, kept } = await start(paying);
    await sdkOf(a).delete((await a.create({}, KEY)).id);
    expect(await kept()).toEqual([]);
  });
}
