import { expect, test } from "vitest";
import { startMcp } from "../support/mcp.ts";
import { finished, load } from "./support.ts";

const suggestionIn = (message) => /Did you mean '(.*)'\?/.exec(message)?.[1];

const inUpstream = (key) => `upstreams: { a: { url: "http://127.0.0.1:1", ${key}: 1 } }`;

test.each([
  ["prot: 1", "port"],
  ["hots: a", "host"],
  ["upstream: {}", "upstreams"],
  ["MCP_SERVERS: {}", "mcpServers"],
  ["retnetoin: 1", "retention"],
  [inUpstream("uri"), "url"],
  [inUpstream("modle"), "models"],
  [inUpstream("context-windw"), "contextWindow"],
  ["banana: 1", undefined],
  ["cors: 1", undefined],
  ["x: 1", undefined],
  ["database: a", undefined],
  [inUpstream("key"), undefined],
  [inUpstream("temperature"), undefined],
  ["limits: { toolTimeout: 1 }", undefined],
])("the unknown key of `%s` suggests %s", async (text, meant) => {
  const message = await load(text);
  expect(message).toMatch(/ is not a known key\.($| Did you mean)/);
  expect(suggestionIn(message)).toBe(meant);
});

test.each([["anne", "ann"], ["carol", undefined]])("the tenant %s suggests %s", async (a, b) => {
  const message = await load(`{ apiKeys: { ann: a, bob: b }, tenantLimits: { ${a}: {} } }`);
  expect(message).toContain(`'${a}' is not in apiKeys.`);
  expect(suggestionIn(message)).toBe(b);
});

test.each([["--prot", "--port"], ["--verbose", undefined]])("%s suggests %s", async (a, b) => {
  const { stderr } = await finished(["serve", a]);
  expect(stderr).toMatch(/is not a flag of serve\. (Did.*\? )?See sluice serve --help/);
  expect(suggestionIn(stderr)).toBe(b);
});

test("a tool that is like none of its server's suggests nothing", async () => {
  const { url } = await startMcp({ read: () => "" });
  const mcpServers = { files: { url, allowedTools: ["delete"] } };
  const { stdout } = await finished(["check"], { mcpServers, store: "memory" });
  expect(stdout).toContain("names 'delete', which is not among them.\n");
});
