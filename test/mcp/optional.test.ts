// Requests go on without a server that has `optional: true`.
import { join } from "node:path";
import { Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { McpClients, McpError } from "../../src/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { approvalResponse } from "../history/support.ts";
import { chatOf } from "../support/chat.ts";
import {
  ANN,
  answerOf,
  apiKeys,
  BOB,
  functionTool,
  itemsOf,
  mcpTool,
  startGateway,
  typesOf,
} from "../support/gateway.ts";
import { calling, DONE, startWithTools, thenAnswer } from "../support/mcp.ts";
import { messagesClientOf, textOfMessage } from "../support/messages.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";

const NOTE = 'These MCP servers are unavailable right now: "s". ' +
  "You cannot use their tools. If a task needs them, say so.";
const SOON = { timeout: 15_000 };

const systemOf = ({ messages: [first] }) => first.role === "system" ? first.content : undefined;

/** An optional server that answers with `state.status` for as long as that is set. */
async function start(script = () => DONE, { server, tools, ...config } = {}) {
  const state = { status: 503 };
  const intercept = (_, response) =>
    state.status && Boolean(response.writeHead(state.status).end());
  const started = await startWithTools(script, tools ?? { pay: () => "paid" }, {
    mcp: { intercept },
    server: { optional: true, ...server },
    ...config,
  });
  return { ...started, state };
}

test("a server that is down is left out on every API, and comes back by itself", async () => {
  const { gateway, model, state } = await start();
  const { response, events } = await gateway.stream();
  expect(typesOf(events)).toContain("response.mcp_list_tools.failed");
  expect(response).toMatchObject({ status: "completed", instructions: null });
  expect(response.output[0]).toMatchObject({ tools: [], error: expect.stringContaining("503") });
  expect((await chatOf(gateway).stream()).completion.choices[0].message.content).toBe("Done.");
  expect(textOfMessage((await messagesClientOf(gateway).stream()).message)).toBe("Done.");
  expect(model.requests.map(systemOf)).toEqual([NOTE, NOTE, NOTE]);
  expect(model.requests.flatMap(toolNamesIn)).toEqual([]);

  state.status = undefined;
  await expect.poll(() => gateway.logs.join(), SOON).toContain("available again");
  // The failed listing in the history does not stand in for a real one.
  const next = await gateway.create({ previous_response_id: response.id });
  expect(next.output[0]).toMatchObject({ type: "mcp_list_tools", tools: [{ name: "pay" }] });
  expect(systemOf(model.requests.at(-1))).toBeUndefined();
  expect(toolNamesIn(model.requests.at(-1))).toContain("s__pay");
  expect(gateway.logs.filter((line) => line.includes("MCP server"))).toHaveLength(2);
});

test("a server that is not optional fails the request, and the error names the key", async () => {
  const { gateway, mcp } = await start(undefined, {
    server: { optional: false },
    allowNet: ["127.0.0.1"],
  });
  expect(await gateway.refused()).toMatchObject({
    status: 424,
    message: expect.stringMatching(/mcpServers\.s\.optional.*503/),
  });
  const tools = [mcpTool("s", { server_url: `${mcp.url}/other` })];
  const { status, message } = await gateway.refused({ tools });
  expect([status, message.includes("optional")]).toEqual([424, false]);
});

test("a request that names the server goes on, and its tokens can be counted", async () => {
  const { gateway, model } = await start(undefined, { server: { attach: false } });
  const tools = [mcpTool("s")];
  expect(answerOf(await gateway.create({ tools }))).toBe("Done.");
  expect(systemOf(model.requests[0])).toBe(NOTE);
  const body = JSON.stringify({ model: "m", input: "hi", tools });
  const http = await fetch(`${gateway.url}/v1/responses/input_tokens`, { method: "POST", body });
  expect((await http.json()).input_tokens).toBeGreaterThan(NOTE.length / 5);
});

const PAY = { type: "mcp", server_label: "s", name: "pay" };

test.each([
  ["one of its tools", PAY],
  ["any of its tools", { type: "mcp", server_label: "s" }],
  ["a list of its tools", { type: "allowed_tools", mode: "required", tools: [PAY] }],
])(
  "a request that forces %s fails, and works as soon as the server is up",
  async (_, tool_choice) => {
    const { gateway, state } = await start(thenAnswer(calling("pay")));
    const body = { tool_choice, tools: [functionTool("own")] };
    expect(await gateway.refused(body)).toMatchObject({
      status: 424,
      message: expect.stringContaining("503"),
    });
    state.status = undefined;
    expect(itemsOf(await gateway.create(body), "mcp_call")).toMatchObject([{ output: "paid" }]);
  },
);

test("a required call fails only if no other tool can make it", async () => {
  const { gateway } = await start(() => ({ calls: [{ name: "own" }] }));
  expect((await gateway.refused({ tool_choice: "required" })).status).toBe(424);
  const tools = [functionTool("own")];
  const either = { type: "allowed_tools", mode: "required", tools: [PAY, ...tools] };
  for (const tool_choice of ["required", either]) {
    expect(itemsOf(await gateway.create({ tools, tool_choice }), "function_call")).toHaveLength(1);
  }
  const misspelt = { type: "function", name: "onw" };
  expect((await gateway.refused({ tools, tool_choice: misspelt })).status).toBe(400);
});

/** Two gateways on one store. The first has reached the server, and the second finds it down. */
async function afterRestart(script, firstRequest) {
  const store = `sqlite:${join(scratchFolder(), "s.db")}`;
  const { gateway: first, model, mcp, state } = await start(script, { store });
  state.status = undefined;
  const response = await first.create(firstRequest);
  state.status = 503;
  const gateway = await startGateway({
    store,
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, attach: true, optional: true } },
  });
  return { gateway, first, model, mcp, state, response };
}

test("an approved call waits for its server, and runs once", async () => {
  const tools = [mcpTool("s", { require_approval: "always" })];
  const script = (_, position) => position === 0 ? calling("pay") : DONE;
  const { gateway, model, mcp, state, response } = await afterRestart(script, { tools });
  const [request] = itemsOf(response, "mcp_approval_request");
  const body = { tools, previous_response_id: response.id, input: [approvalResponse(request)] };

  const failed = await gateway.create(body);
  expect(typesOf(failed.output)).toEqual(["mcp_list_tools", "mcp_call", "message"]);
  expect(resultsIn(model.requests.at(-1))[0]).toMatch(/unavailable.*did not run/);
  state.status = undefined;
  const again = await gateway.create({ ...body, previous_response_id: failed.id });
  expect(itemsOf(again, "mcp_call")).toMatchObject([{ output: "paid" }]);
  expect(mcp.calls).toHaveLength(1);
});

test("an approved call that has run gives its result while its server is down", async () => {
  const tools = [mcpTool("s", { require_approval: "always" })];
  const script = (_, position) => position === 0 ? calling("pay") : DONE;
  const { gateway, first, mcp, state, response } = await afterRestart(script, { tools });
  const [request] = itemsOf(response, "mcp_approval_request");
  const body = { tools, previous_response_id: response.id, input: [approvalResponse(request)] };
  state.status = undefined;
  await first.create(body);
  state.status = 503;
  expect(itemsOf(await gateway.create(body), "mcp_call")).toMatchObject([{ output: "paid" }]);
  expect(mcp.calls).toHaveLength(1);
});

test("earlier calls stay in the history and can be read, and a new one is refused", async () => {
  const script = [calling("pay"), DONE, calling("pay"), DONE];
  const { gateway, model, mcp, response } = await afterRestart(script, {});
  expect(answerOf(await gateway.create({ previous_response_id: response.id }))).toBe("Done.");
  const [before, after] = model.requests.slice(2);
  expect(resultsIn(after)).toEqual(["paid", expect.stringContaining("Unknown tool")]);
  expect([before, after].map(systemOf)).toEqual([NOTE, NOTE]);
  expect([before, after].map(toolNamesIn)).toEqual([["read_tool_output"], ["read_tool_output"]]);
  expect(mcp.calls).toHaveLength(1);
});

test("a server that comes back during a response joins the next one", async () => {
  const script = (_, position) =>
    position > 0 ? DONE : async (response) => {
      started.state.status = undefined;
      await expect.poll(() => started.gateway.logs.join(), SOON).toContain("available again");
      response.writeHead(200).end(encodeAnswer("chat", calling("pay")));
    };
  const started = await start(script);
  await started.gateway.create({ tools: [functionTool("own")] });
  await started.gateway.create();
  expect(started.model.requests.map(systemOf)).toEqual([NOTE, NOTE, undefined]);
});

test("a tenant that has not signed in goes without the server until it has", async () => {
  const signedIn = new Set(["bob"]);
  const noSignIn = new McpError({ reason: "Http", code: 401, message: "Run `sluice login s`." });
  const services = Layer.effect(
    McpClients,
    Effect.map(McpClients, (real) => ({
      ...real,
      listTools: (binding) =>
        Effect.suspend(() => signedIn.has(binding.tenant) ? real.listTools(binding) : noSignIn),
    })),
  );
  const { gateway, model, state } = await start(undefined, { apiKeys, options: { services } });
  state.status = undefined;
  expect((await gateway.create({}, ANN)).output[0].error).toBe(noSignIn.message);
  await gateway.create({}, BOB);
  signedIn.add("ann");
  await expect.poll(() => gateway.logs.join(), SOON).toContain("'ann' is available again");
  await gateway.create({}, ANN);
  expect(model.requests.map(systemOf)).toEqual([NOTE, undefined, undefined]);
});

test("a server for built-in tools alone is logged once, and gets no note", async () => {
  const { gateway, model } = await start(undefined, {
    server: { attach: false, optional: false },
    builtinTools: { web_search: { server: "s", tool: "pay" } },
  });
  for (let turn = 0; turn < 3; turn++) {
    const { output } = await gateway.create({ tools: [{ type: "web_search" }] });
    expect(typesOf(output)).toEqual(["message"]);
  }
  expect(systemOf(model.requests[2])).toBeUndefined();
  expect(toolNamesIn(model.requests[2])).toContain("web_search");
  expect(gateway.logs.filter((line) => line.includes("MCP server"))).toHaveLength(1);
});
