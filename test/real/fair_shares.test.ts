// One tenant's stalled clients against another tenant, with the default limits and 1 GiB of heap.
import { once } from "node:events";
import { request } from "node:http";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { ANN, apiKeys, BOB, scrape } from "../support/gateway.ts";
import {
  countOutcomes,
  MiB,
  paddedJson,
  sendConcurrently,
  startSink,
  startWithSmallHeap,
} from "./support/load.ts";

const LARGEST = paddedJson('{"model":"m","store":false,"input":"', 63, '"}');

/** Sends all but the last byte of 64 MiB, four times in turn. Returns each status, once it comes. */
async function stallFourUploads(gateway, headers) {
  const body = Buffer.alloc(64 * MiB - 1, " ");
  const statuses = [];
  const held = async () => (await scrape(gateway, headers)).sluice_in_flight_bytes / body.length;
  for (const count of [1, 2, 3, 4]) {
    const call = request(`${gateway.url}/v1/responses`, {
      method: "POST",
      headers: { ...headers, "content-length": 64 * MiB, connection: "keep-alive" },
    });
    onTestFinished(() => void call.destroy());
    call.on("error", () => undefined).on("response", ({ statusCode }) => statuses.push(statusCode));
    call.write(body);
    await expect.poll(async () => await held() + statuses.length, { timeout: 60_000 }).toBe(count);
  }
  return statuses;
}

test("four stalled uploads of 64 MiB leave room for another tenant's largest request", async () => {
  const gateway = await startWithSmallHeap(await startSink(Promise.resolve()), { apiKeys });
  // Her share has room for two, so each later one pushes out one that has stalled.
  expect(await stallFourUploads(gateway, ANN)).toEqual([408, 408]);
  expect(countOutcomes(await sendConcurrently(gateway, 1, LARGEST, BOB).all)).toEqual({ 200: 1 });
});

test("with no keys they may fill the budget, and then give way to a request that waits", async () => {
  const gateway = await startWithSmallHeap(await startSink(Promise.resolve()));
  const statuses = await stallFourUploads(gateway, {});
  expect(statuses).toEqual([]);
  const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none", maxRetries: 0 });
  const ask = async (input) => (await client.responses.create({ model: "m", input })).output_text;

  expect(await ask("hi")).toBe("Done.");
  expect(await ask("word ".repeat(MiB))).toBe("Done.");
  await expect.poll(() => statuses).toContain(408);
});

test("streams that one tenant never reads leave places for another, and are cut off", async () => {
  const gateway = await startWithSmallHeap(await startSink(Promise.resolve()), {
    apiKeys,
    limits: { openResponses: 4, clientSilence: "10s" },
  });
  const body = JSON.stringify({
    model: "m",
    input: "hi",
    instructions: "word".repeat(MiB),
    stream: true,
    store: false,
  });
  const statuses = await Promise.all([1, 2, 3, 4].map(async () => {
    const call = request(`${gateway.url}/v1/responses`, { method: "POST", headers: ANN });
    onTestFinished(() => void call.destroy());
    return (await once(call.on("error", () => undefined).end(body), "response"))[0].statusCode;
  }));
  expect(statuses.sort()).toEqual([200, 200, 503, 503]);
  expect(countOutcomes(await sendConcurrently(gateway, 1, {}, BOB).all)).toEqual({ 200: 1 });
  await expect.poll(() => scrape(gateway, BOB), { timeout: 60_000 })
    .toMatchObject({ sluice_open_responses: 0, sluice_in_flight_bytes: 0 });
});
