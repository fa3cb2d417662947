import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Logger, LogLevel } from "effect";
import { expect, test } from "vitest";
import { sqliteUrl } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { DONE, startMcp } from "../support/mcp.ts";
import { approvalResponse } from "./support.ts";

test("no credential of an MCP server reaches the database, the log or a response", async () => {
  const mcp = await startMcp({
    pay: () => "paid",
    complain: (_, { requestInfo }) => {
      throw new Error(`Refused ${JSON.stringify(requestInfo.headers)}`);
    },
  });
  const named = await startMcp({ pay: () => "paid" });
  const calls = ["s__pay", "s__complain", "named__pay"].map((name) => ({ name }));
  const store = sqliteUrl();
  const { gateway, model } = await startWithModel([{ calls }, DONE, DONE], {
    store,
    allowNet: [named.host],
    mcpServers: {
      s: { url: mcp.url, headers: { "x-key": "SECRET-config" }, forwardHeaders: ["x-passed"] },
    },
    options: { around: Logger.minimumLogLevel(LogLevel.All) },
  });
  const credentials = { authorization: "SECRET-token", headers: { "x-own": "SECRET-header" } };
  const tools = [mcpTool("s"), mcpTool("named", { server_url: named.url, ...credentials })]
    .map((tool) => ({ ...tool, require_approval: "always" }));

  const replies = [];
  const send = async (path, body) => {
    const http = await fetch(`${gateway.url}/v1/${path}`, {
      headers: { "x-passed": "SECRET-forwarded" },
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
    replies.push(await http.text());
    expect(http.status, replies.at(-1)).toBe(200);
    return body?.stream ? undefined : JSON.parse(replies.at(-1));
  };
  const listing = { type: "tool_search_output", execution: "server", tools };
  const first = await send("responses", { model: "m", tools, input: [user("hi"), listing] });
  const input = itemsOf(first, "mcp_approval_request").map((request) => approvalResponse(request));
  const next = { model: "m", tools, input, previous_response_id: first.id };
  await send("responses", { ...next, stream: true });
  const { id } = await send("responses", next);
  await send(`responses/${id}`);
  await send(`responses/${id}/input_items`);
  const conversation = await send("conversations", { items: [listing] });
  await send(`conversations/${conversation.id}/items`);

  const folder = dirname(store.slice("sqlite:".length));
  const files = readdirSync(folder).map((name) => readFileSync(join(folder, name), "latin1"))
    .join();
  const secretsIn = (value) => [...new Set(JSON.stringify(value).match(/SECRET-\w+/g))].sort();
  expect(secretsIn([mcp.calls, named.calls]))
    .toEqual(["config", "forwarded", "header", "token"].map((name) => `SECRET-${name}`));
  expect(files).toContain("Refused");
  expect([files, gateway.logs, replies, model.requests].map(secretsIn)).toEqual([[], [], [], []]);
});
