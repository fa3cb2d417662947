import { expect, test } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { ANN, apiKeys, BOB, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startMcp, thenAnswer } from "../support/mcp.ts";
import { toolNamesIn } from "../support/model.ts";

const TOOLS = { look: () => "seen", search: () => "found" };

const annsServer = ({ url }) => ({
  mcpServers: {
    s: {
      url,
      tenants: ["ann"],
      attach: true,
      headers: { "x-secret": "only-for-ann" },
      forwardHeaders: ["x-user"],
    },
  },
  builtinTools: { web_search: { server: "s", tool: "search" } },
});

test.each([
  ["attached", () => []],
  ["by label", () => [mcpTool("s")]],
  ["by URL", (url) => [mcpTool("other", { server_url: url })]],
  ["by label and URL", (url) => [mcpTool("s", { server_url: url })]],
  ["behind a built-in", () => [{ type: "web_search" }]],
])("to Bob, Ann's server %s is as if it were not configured", async (_, toolsFor) => {
  const mcp = await startMcp(TOOLS);
  const attempt = async ({ gateway, model }, tenant) => {
    const http = await gateway.post({ tools: toolsFor(mcp.url) }, { headers: tenant });
    return {
      status: http.status,
      error: (await http.json()).error,
      ignored: http.headers.get("x-sluice-ignored-tools"),
      offered: model.requests.splice(0).flatMap(toolNamesIn),
    };
  };
  const limited = await startWithModel(() => DONE, { apiKeys, ...annsServer(mcp) });
  const without = await startWithModel(() => DONE, { apiKeys });

  expect(await attempt(limited, BOB)).toEqual(await attempt(without, BOB));
  expect(mcp.handshakes).toBe(0);
  expect(await attempt(limited, ANN)).toMatchObject({
    status: 200,
    ignored: null,
    offered: expect.arrayContaining([expect.stringMatching(/__look$/)]),
  });
});

test("where allowNet lets Bob name its URL, he gets none of its headers or its session", async () => {
  const mcp = await startMcp(TOOLS);
  const { gateway } = await startWithModel(thenAnswer(calling("look")), {
    apiKeys,
    allowNet: [mcp.host],
    ...annsServer(mcp),
  });
  const tools = [mcpTool("s", { server_url: mcp.url })];
  for (const tenant of [ANN, BOB]) await gateway.create({ tools }, { ...tenant, "x-user": "u" });
  expect(mcp.calls.map(({ headers }) => [headers["x-secret"], headers["x-user"]]))
    .toEqual([["only-for-ann", "u"], [undefined, undefined]]);
  expect(mcp.handshakes).toBe(2);
});

test.each([
  [{ mcpServers: { s: { command: "x", tenants: ["anne"] } } }, /s\.tenants: 'anne'.*mean 'ann'/],
  [{ mcpServers: { s: { command: "x", tenants: null } } }, /mcpServers\.s\.tenants/],
  [{ tenantLimits: { rob: { openResponses: 1 } } }, /tenantLimits: 'rob'.*mean 'bob'/],
])("%j is refused", (config, message) => {
  expect(decodeConfig({ apiKeys, ...config }).left.message).toMatch(message);
});
