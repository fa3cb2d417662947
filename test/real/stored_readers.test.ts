// Many clients read one large stored response at once, at the default limits with 1 GiB of heap.
import { expect, test } from "vitest";
import { range } from "../store/support.ts";
import { ANN, apiKeys, BOB, clientOf, scrape } from "../support/gateway.ts";
import { calling, startMcp, thenAnswer } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { startWithSmallHeap } from "./support/load.ts";

/** 1 MB. Its quotes make it take twice that in memory. */
const RESULT = `“${"word ".repeat(200_000)}”`;

/** Reads a stream and keeps none of it. Says whether it had every result twice, and completed. */
async function isWhole(answer) {
  let [size, tail, hasCompleted] = [0, "", false];
  for await (const bytes of (await answer).body) {
    size += bytes.length;
    tail = tail.slice(-40) + Buffer.from(bytes).toString("latin1");
    hasCompleted ||= tail.includes("event: response.completed");
  }
  return hasCompleted && size > 60 * RESULT.length;
}

test("30 results of 1 MB reach followers and repeats, beside 20 that do not read", async () => {
  const model = await startModel(thenAnswer(calling(...range(30).map((n) => ["get", { n }]))));
  const mcp = await startMcp({ get: () => RESULT });
  const gateway = await startWithSmallHeap(model, {
    apiKeys,
    store: "sqlite:sluice.db",
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const client = clientOf(gateway.url);
  const keyed = () =>
    client.post({ stream: true }, { headers: { ...ANN, "idempotency-key": "k" } });
  expect(await isWhole(keyed())).toBe(true);
  const { id } = await client.create({ input: "again", background: true }, ANN);
  const follow = () => fetch(`${gateway.url}/v1/responses/${id}?stream=true`, { headers: ANN });
  expect(await isWhole(follow())).toBe(true);

  const inFlight = async () => (await scrape(gateway, ANN)).sluice_in_flight_bytes;
  const stalled = await Promise.all(range(20).map(follow));
  await expect.poll(inFlight).toBeGreaterThan(20 * RESULT.length);
  const readers = [...range(12).map(keyed), ...range(2).map(follow)].map(isWhole);
  expect((await client.create({ tool_choice: "none" }, BOB)).status).toBe("completed");
  expect(await Promise.all(readers)).toEqual(Array(14).fill(true));

  await Promise.all(stalled.map(({ body }) => body.cancel()));
  await expect.poll(inFlight).toBe(0);
}, 180_000);
