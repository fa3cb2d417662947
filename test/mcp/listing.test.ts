import { Clock, Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { DONE, startWithCurrentTools, startWithTools } from "../support/mcp.ts";

const ok = () => "ok";
const listedBy = async (gateway) =>
  itemsOf(
    await gateway.create({ tools: [{ type: "mcp", server_label: "s" }] }),
    "mcp_list_tools",
  )[0]
    .tools.map(({ name }) => name);

/** A clock whose timers are real, and whose time a test can move on. */
function movableClock() {
  const real = Clock.make();
  let offset = 0;
  const now = () => real.unsafeCurrentTimeMillis() + offset;
  const clock = Object.assign(Object.create(real), {
    unsafeCurrentTimeMillis: now,
    currentTimeMillis: Effect.sync(now),
  });
  return {
    options: { around: Layer.setClock(clock) },
    skip: (seconds) => offset += seconds * 1000,
  };
}

test.each([
  { ttlMs: 60_000, listChanged: false, kept: 30, expired: 61 },
  { ttlMs: 60_000, listChanged: true, kept: 30, expired: 61 },
  { ttlMs: 3_600_000, listChanged: false, kept: 1800, expired: 3601 },
  { ttlMs: 0, listChanged: true, kept: 240, expired: 301 },
  // The clock goes back, so that a slow machine cannot use up the 5 seconds.
  { ttlMs: 0, listChanged: false, kept: -60, expired: 6 },
])(
  "with ttlMs $ttlMs and listChanged $listChanged, a list has expired after $expired s",
  async ({ ttlMs, listChanged, kept, expired }) => {
    const { options, skip } = movableClock();
    const serverOptions = {
      capabilities: { tools: { listChanged } },
      cacheHints: { "tools/list": { ttlMs, cacheScope: "public" } },
    };
    const { gateway, mcp } = await startWithCurrentTools(() => DONE, { ok }, {
      options,
      mcp: { options: () => serverOptions },
      limits: { mcpIdle: "2h" },
    });
    const listingsAfter = async (seconds) => {
      skip(seconds);
      await gateway.create();
      return mcp.methods().filter((method) => method === "tools/list").length;
    };
    expect([await listingsAfter(0), await listingsAfter(kept), await listingsAfter(expired - kept)])
      .toEqual([1, 1, 2]);
  },
);

test("a server with no session is asked again for its instructions", async () => {
  const { options, skip } = movableClock();
  let instructions = "Be brief.";
  const { gateway, model } = await startWithCurrentTools(() => DONE, { ok }, {
    options,
    mcp: { options: () => ({ instructions }) },
  });
  await gateway.create();
  instructions = "Be thorough.";
  skip(301);
  await gateway.create();
  expect(model.requests.map(({ messages }) => /Be \w+/.exec(messages[0].content)[0]))
    .toEqual(["Be brief", "Be thorough"]);
});

test("a change that a server announces ends the cache, also after its stream was cut", async () => {
  const tools = { first: ok };
  const { gateway, mcp } = await startWithCurrentTools(() => DONE, tools);
  expect(await listedBy(gateway)).toEqual(["first"]);

  tools.second = ok;
  expect(await listedBy(gateway)).toEqual(["first"]);
  mcp.announceChange();
  await expect.poll(() => listedBy(gateway)).toEqual(["first", "second"]);

  mcp.cutConnections();
  await expect.poll(() => mcp.methods().filter((it) => it === "subscriptions/listen").length).toBe(
    2,
  );
  await listedBy(gateway);
  tools.third = ok;
  await expect.poll(() => (mcp.announceChange(), listedBy(gateway))).toContain("third");
});

test("a server that refuses the subscription is listed all the same", async () => {
  const error = { code: -32601, message: "Method not found" };
  const intercept = (_, response, { id, method }) =>
    method === "subscriptions/listen" &&
    response.writeHead(404, { "content-type": "application/json" })
      .end(JSON.stringify({ jsonrpc: "2.0", id, error }));
  const { gateway } = await startWithCurrentTools(() => DONE, { ok }, { mcp: { intercept } });
  expect(await listedBy(gateway)).toEqual(["ok"]);
});

test("a current server with no tools lists none", async () => {
  const { gateway } = await startWithCurrentTools(() => DONE, {});
  expect(await listedBy(gateway)).toEqual([]);
});

test.each([["an older", startWithTools], ["a current", startWithCurrentTools]])(
  "%s server's tools that are only for its app are offered to no one",
  async (_, start) => {
    const { gateway, model } = await start(() => DONE, {
      plain: ok,
      both: { run: ok, _meta: { ui: { visibility: ["model", "app"] } } },
      page: { run: ok, _meta: { ui: { resourceUri: "ui://page" } } },
      app: { run: ok, _meta: { ui: { visibility: ["app"] } } },
      widget: { run: ok, _meta: { "openai/visibility": "private" } },
    });
    expect(await listedBy(gateway)).toEqual(["plain", "both", "page"]);
    expect(JSON.stringify(model.requests[0].tools)).not.toMatch(/s__app|s__widget/);
  },
);

test("a tool with an invalid header mark is left out only where headers are sent", async () => {
  const marked = (schema) => ({ run: ok, inputSchema: { type: "object", properties: schema } });
  const mark = (name, type = "string") => ({ type, "x-mcp-header": name });
  const tools = {
    valid: marked({ a: mark("A"), "x-mcp-header": { type: "object", default: mark("") } }),
    twice: marked({ a: mark("Same"), b: mark("same") }),
    spaced: marked({ a: mark("A B") }),
    fraction: marked({ a: mark("A", "number") }),
    listed: marked({ a: { type: "array", items: mark("A") } }),
  };
  const current = await startWithCurrentTools(() => DONE, tools);
  expect(await listedBy(current.gateway)).toEqual(["valid"]);
  expect(current.gateway.logs.join("\n")).toContain("x-mcp-header is invalid");
  expect(await listedBy((await startWithTools(() => DONE, tools)).gateway)).toHaveLength(5);
});
