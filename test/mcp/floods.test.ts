// MCP servers that send without end. The same at the default limits is in test/real.
import { expect, test } from "vitest";
import { inFlightOf, itemsOf, startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, endlessListing, startMcp, startWithTools } from "../support/mcp.ts";
import { heldTurn, sse } from "../support/model.ts";

const MiB = 2 ** 20;
const limitsOf = (inFlight) => ({ inFlight, messageSize: 2 * MiB, requestSize: MiB });
const TEXT = "word ".repeat(20_000);

test.each([
  ["descriptions", (n) => ({ tools: [{ name: `t${n}`, description: TEXT }] }), "messageSize"],
  ["copies of one tool", () => ({ tools: [{ name: "t", description: TEXT }] }), "messageSize"],
  ["cursors", (n) => ({ tools: [], nextCursor: n + TEXT }), "messageSize"],
  [
    "values",
    (n) => ({ tools: [{ name: `t${n}`, inputSchema: { enum: Array(20_000).fill(0) } }] }),
    "inFlight",
  ],
])("a listing of endless %s is refused", async (_, pageAt, limit) => {
  const { gateway } = await startWithTools([], {}, {
    mcp: { intercept: endlessListing(pageAt) },
    limits: limitsOf(8 * MiB),
  });
  expect(await gateway.refused()).toMatchObject({
    status: 424,
    message: expect.stringContaining(`(limits.${limit})`),
  });
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

const LARGE = { get: { description: TEXT.repeat(15), run: () => "" } };

test("a large listing is counted for as long as a response uses it", async () => {
  const { turn, release } = heldTurn("a", "b");
  const { gateway, model } = await startWithTools([turn], LARGE);
  const response = gateway.create();
  await expect.poll(() => model.requests.length).toBe(1);
  expect(await inFlightOf(gateway)).toBeGreaterThan(TEXT.length * 15);
  release();
  await response;
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test.each([[32, 2], [8, 3]])(
  "with %i MiB in flight, the cache of listings makes two servers list %i times",
  async (mebibytes, listings) => {
    const [a, b] = [await startMcp(LARGE), await startMcp(LARGE)];
    const { gateway } = await startWithModel(() => DONE, {
      mcpServers: { a: { url: a.url }, b: { url: b.url } },
      limits: limitsOf(mebibytes * MiB),
    });
    for (const server_label of ["a", "b", "a"]) {
      await gateway.create({ tools: [{ type: "mcp", server_label }] });
    }
    expect(a.listings + b.listings).toBe(listings);
  },
);

const ping = (id) => ({ jsonrpc: "2.0", id, method: "ping" });

test("a server that pings and takes no answers is ignored until it takes them", async () => {
  const answered = [];
  const accepting = latch();
  let stream;
  const intercept = (_, http, body) => {
    if (body?.result) {
      answered.push(body.id);
      return accepting.opened.then(() => http.writeHead(202).end());
    }
    if (body?.method !== "tools/call") return false;
    stream = http.writeHead(200, { "content-type": "text/event-stream" });
    const result = { jsonrpc: "2.0", id: body.id, result: { content: [] } };
    stream.write(sse(...Array.from({ length: 500 }, (_, id) => ping(id)), result));
    return true;
  };
  const { gateway } = await startWithTools([calling("get"), DONE], { get: () => "" }, {
    mcp: { intercept },
  });
  expect(itemsOf(await gateway.create(), "mcp_call")).toMatchObject([{ status: "completed" }]);
  await expect.poll(() => answered.length).toBe(16);
  accepting.open();
  await expect.poll(() => (stream.write(sse(ping("later"))), answered)).toContain("later");
  expect(answered.filter((id) => id !== "later")).toHaveLength(16);
});
