import { expect, test } from "vitest";
import { definitionTokens } from "../../src/domain/conversation/tokens.ts";
import { startWithModel } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { startMcp } from "../support/mcp.ts";
import { refusal, startModel, toolNamesIn } from "../support/model.ts";
import { THINGS, toolsFor } from "../tool_search/support.ts";
import { finished } from "./support.ts";

/** A server with about 850 tokens of definitions for each thing. */
const serverOf = async (things, keys = {}) => ({
  url: (await startMcp(toolsFor(THINGS.slice(0, things)))).url,
  ...keys,
});

/** Runs the check on models with these windows. `text` is what it printed about the tools. */
async function check(windows, config, args = ["--no-models"]) {
  const models = Object.entries(windows).map(([id, max_model_len]) => ({ id, max_model_len }));
  const { url } = await startModel(
    ({ model }) => model ? { calls: [{ name: "get_time" }] } : refusal(400, "It names no model."),
    { models },
  );
  const { code, stdout } = await finished(["check", ...args], {
    upstreams: { local: { url } },
    store: "memory",
    ...config,
  });
  const blocks = stdout.match(/^\w+ +tools for .*(\n +.*)*/gm) ?? [];
  return { code, blocks: blocks.map((block) => block.split(/\n +/)), text: blocks.join("\n") };
}

const ATTACH = { attach: true };

test("gives each server's tokens against each window, as the gateway then offers them", async () => {
  const mcpServers = {
    big: await serverOf(8, ATTACH),
    small: await serverOf(1, { ...ATTACH, allowedTools: ["count_invoice"] }),
  };
  const { code, blocks } = await check({
    large: 131_072,
    tiny: 8192,
    twin: 8192,
    "nomic-embed": 512,
  }, { mcpServers });

  /** The definitions that the gateway sends in a first prompt. */
  const sentIn = async (contextWindow) => {
    const { gateway, model } = await startWithModel(() => ({ text: "Hi" }), {
      mcpServers,
      upstream: { contextWindow },
    });
    await gateway.create({ input: "Hello" });
    return model.requests[0];
  };
  const [tiny, large] = [await sentIn(8192), await sentIn(131_072)];
  const size = (body, prefix, window) => {
    const tokens = body.tools.map((tool) => tool.function).filter(({ name }) =>
      name.startsWith(prefix)
    )
      .reduce((sum, definition) => sum + definitionTokens(definition), 0);
    return `${tokens.toLocaleString("en-US")} tokens (${Math.ceil(100 * tokens / window)}%)`;
  };

  expect(toolNamesIn(tiny).filter((name) => name.startsWith("big__"))).toEqual([]);
  expect(blocks).toEqual([[
    "ok    tools for tiny, twin: The window is 8,192 tokens.",
    `big: ${size(large, "big__", 8192)}, deferred`,
    `small: ${size(tiny, "small__", 8192)}, shown`,
    `With the attached servers, a first prompt has ${size(tiny, "", 8192)} of tools.`,
  ], [
    "ok    tools for large: The window is 131,072 tokens.",
    `big: ${size(large, "big__", 131_072)}, shown`,
    `small: ${size(large, "small__", 131_072)}, shown`,
    `With the attached servers, a first prompt has ${size(large, "", 131_072)} of tools.`,
  ]]);
  expect(code).toBe(0);
});

test("says what happens when a request names a server", async () => {
  const { text } = await check({ m: 16_384 }, {
    mcpServers: {
      attached: await serverOf(4, ATTACH),
      guarded: await serverOf(8, {
        ...ATTACH,
        requireApproval: { never: { tool_names: ["count_invoice"] } },
      }),
      few: await serverOf(8, { allowedTools: ["count_invoice"] }),
      some: await serverOf(2),
      many: await serverOf(8),
      hidden: await serverOf(1, { defer: true }),
    },
  });
  expect(text).toMatch(/attached: [\d,]+ tokens \(\d+%\), shown$/m);
  expect(text).toMatch(
    /guarded: \d{3} tokens \(1%\), shown. If a request names it, \d,\d{3} tokens.*deferred/,
  );
  expect(text).toMatch(/few: if a request names it, \d{3} tokens \(1%\), shown$/m);
  expect(text).toMatch(/some: if a request names it, .*, deferred. Naming it defers attached$/m);
  expect(text).toMatch(/many: if a request names it, .*, deferred/);
  expect(text).toMatch(/hidden: if a request names it, .*, deferred$/m);
});

test.each([
  [1, ATTACH, /^ok(?![^]*→)/],
  [4, ATTACH, /^warn[^]*→ With defer: false, the tools of fixed take over a quarter/],
  [4, {}, /^warn[^]*→ With defer: false, the tools of fixed take over a quarter/],
  [16, ATTACH, /^warn[^]*→ With defer: false, the tools of fixed overflow the window/],
])(
  "with defer: false on the tools for %i things, and %j, it prints %s",
  async (things, keys, expected) => {
    const fixed = await serverOf(things, { ...keys, defer: false });
    const { code, text } = await check({ m: 8192 }, { mcpServers: { fixed } });
    expect(text).toMatch(expected);
    expect(text).toMatch(/fixed: .*, shown$/m);
    expect(code).toBe(0);
  },
);

test.each([
  [1, /^ok(?![^]*→)/],
  [8, /^warn[^]*→ Set the upstream's contextWindow/],
])("an unknown window is said to be so, with the tools for %i things", async (things, expected) => {
  const { text } = await check({ m: undefined }, {
    mcpServers: { a: await serverOf(things, ATTACH) },
  });
  expect(text).toMatch(/tools for m: The window is unknown.\n +a: [\d,]+ tokens, shown\n/);
  expect(text).toMatch(expected);
});

test("a server that is down hides neither a configured window nor the other servers", async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  const { blocks } = await check({}, {
    upstreams: { down: { url, contextWindow: 4096 } },
    mcpServers: { down: { url, ...ATTACH }, up: await serverOf(4) },
  });
  expect(blocks).toEqual([[
    "ok    tools for upstreams.down: The window is 4,096 tokens.",
    expect.stringMatching(/^up: if a request names it, .*, deferred$/),
  ]]);
});

test("tenants that have different servers get lines of their own", async () => {
  const { blocks } = await check({ m: 16_384 }, {
    apiKeys: { ann: "a", bob: "b", cat: "c" },
    mcpServers: {
      all: await serverOf(4, ATTACH),
      own: await serverOf(2, { ...ATTACH, tenants: ["bob"] }),
    },
  });
  expect(blocks.map((lines) => lines.slice(0, -1).join("\n"))).toEqual([
    expect.stringMatching(/for m, as ann or cat: .*\nall: .*shown$/),
    expect.stringMatching(/for m, as bob: .*\nall: .*deferred\nown: .*shown$/),
  ]);
});

test("warns of servers that together have more tools than a request may", async () => {
  const mcpServers = { a: await serverOf(1, ATTACH), b: await serverOf(1) };
  const { text } = await check({ m: 8192 }, { mcpServers, limits: { tools: 10 } });
  expect(text).toMatch(
    /^warn.*\n +a: .*shown\n +b: The request has 12 tools[^]*→ Raise limits.tools/,
  );
});

test("shows the five smallest windows, or those of the models that are named", async () => {
  const windows = Object.fromEntries([7, 6, 5, 4, 3, 2, 1].map((n) => [`m${n}`, n * 10_000]));
  const config = { mcpServers: { a: await serverOf(1) } };
  const keysIn = ({ text }) => text.match(/(?<=tools for )[^:]+/g);
  expect(keysIn(await check(windows, config))).toEqual(["m1", "m2", "m3", "m4", "m5", "2 models"]);
  expect(keysIn(await check(windows, config, ["--model", "m7"]))).toEqual(["m7"]);
});

test("a check lists an upstream's models once, and its model's gateway once more", async () => {
  const model = await startModel(
    ({ model }) => model ? { calls: [{ name: "get_time" }] } : refusal(400, "It names no model."),
    { models: [{ id: "m", max_model_len: 32_768 }] },
  );
  const mcpServers = { s: await serverOf(1) };
  const config = { upstreams: { local: { url: model.url } }, mcpServers, store: "memory" };
  expect((await finished(["check"], config)).stdout).toContain("The window is 32,768 tokens.");
  expect(model.gets).toEqual(["/v1/models", "/v1/models"]);
});
