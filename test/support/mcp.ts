// Starts real MCP servers, and scripts a model to call their tools.
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { onTestFinished } from "vitest";
import { currentServerOf } from "./current_server.js";
import { itemsOf, startWithModel } from "./gateway.ts";
import { serveOnLoopback } from "./loopback.ts";
import { mcpServerOf } from "./mcp_tools.js";

/**
 * A real MCP server on loopback, for tools as `mcpServerOf` takes them. `transport` is "http",
 * "json" (streamable HTTP with plain replies) or "sse". `intercept(request, response, body)` may
 * answer a request itself by returning true.
 */
export async function startMcp(
  tools,
  {
    transport: kind = "http",
    staleStatus = 404,
    intercept,
    readResource,
    instructions,
    port: wanted,
  } = {},
) {
  const sessions = new Map();
  const seen = { calls: [], listings: 0, handshakes: 0, terminations: 0 };
  const connect = (transport) => {
    return mcpServerOf(tools, {
      instructions,
      onList: () => seen.listings++,
      onCall: (call) => seen.calls.push(call),
      readResource,
    }).connect(transport);
  };
  const rejectSession = (response) =>
    response.writeHead(staleStatus).end("The session is no longer valid");

  const streamable = async (request, response, body) => {
    const id = request.headers["mcp-session-id"];
    if (id !== undefined && !sessions.has(id)) return rejectSession(response);
    if (request.method === "DELETE") seen.terminations++;
    if (body?.method === "initialize") seen.handshakes++;
    const transport = sessions.get(id) ?? new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: kind === "json",
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    if (id === undefined) await connect(transport);
    await transport.handleRequest(request, response, body);
  };

  const sse = async (request, response, body) => {
    if (request.method === "GET") {
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(transport.sessionId, transport);
      seen.handshakes++;
      return connect(transport);
    }
    const id = new URL(request.url, "http://127.0.0.1").searchParams.get("sessionId");
    if (id === null) return response.writeHead(405).end();
    return sessions.has(id)
      ? sessions.get(id).handlePostMessage(request, response, body)
      : rejectSession(response);
  };

  const { server, url, port, stop } = await serveOnLoopback(
    (...exchange) => intercept?.(...exchange) || (kind === "sse" ? sse : streamable)(...exchange),
    wanted,
  );
  return Object.assign(seen, {
    url: `${url}/mcp`,
    host: `127.0.0.1:${port}`,
    server,
    stop,
    /** Simulates a restart behind a proxy, where the client's sockets stay open. */
    forgetSessions: () => sessions.clear(),
    cutConnections: () => server.closeAllConnections(),
  });
}

/**
 * A real server of the current revision on loopback. It refuses the older ones unless `legacy` is
 * "stateless". `options` is a function, since the SDK makes a server for each request.
 */
export async function startCurrentMcp(tools, { legacy = "reject", options, intercept, port } = {}) {
  const handler = createMcpHandler(() => currentServerOf(tools, options?.()), { legacy });
  const handle = toNodeHandler(handler);
  const requests = [];
  const { server, url, stop, ...address } = await serveOnLoopback((request, response, body) => {
    requests.push({ method: body?.method, params: body?.params, headers: request.headers });
    return intercept?.(request, response, body) || handle(request, response, body);
  }, port);
  onTestFinished(() => handler.close());
  return {
    ...address,
    url: `${url}/mcp`,
    requests,
    methods: () => requests.map(({ method }) => method),
    announceChange: () => handler.notify.toolsChanged(),
    cutConnections: () => server.closeAllConnections(),
    stop,
  };
}

/** Like `startWithTools`, with a server of the current revision. */
export async function startWithCurrentTools(
  script,
  tools,
  { mcp: options, server, ...config } = {},
) {
  const mcp = await startCurrentMcp(tools, options);
  const mcpServers = { s: { url: mcp.url, attach: true, ...server } };
  return { mcp, ...await startWithModel(script, { mcpServers, ...config }) };
}

/** An `intercept` that answers `tools/list` with `pageAt(0)`, `pageAt(1)` and so on for ever. */
export const endlessListing = (pageAt) => (_, response, body) => {
  if (body?.method !== "tools/list") return false;
  const n = parseInt(body.params?.cursor ?? "0");
  const result = { nextCursor: `${n + 1}`, ...pageAt(n + 1) };
  return response.writeHead(200, { "content-type": "application/json" })
    .end(JSON.stringify({ jsonrpc: "2.0", id: body.id, result }));
};

/** The config of a stdio server with the tools in stdio_server.js. */
export const stdioServer = (fields = {}) => ({
  command: process.execPath,
  args: [fileURLToPath(new URL("./stdio_server.js", import.meta.url))],
  ...fields,
});

export const READ_ONLY = { annotations: { readOnlyHint: true } };

export const imageBlock = (bytes, mimeType = "image/png") => ({
  type: "image",
  mimeType,
  data: Buffer.from(bytes).toString("base64"),
});

/** A gateway, a scripted model, and a real MCP server that is attached under the label "s". */
export async function startWithTools(script, tools, { mcp: mcpOptions, server, ...config } = {}) {
  const mcp = await startMcp(tools, mcpOptions);
  const mcpServers = { s: { url: mcp.url, attach: true, ...server } };
  return { mcp, ...await startWithModel(script, { mcpServers, ...config }) };
}

/** A turn that calls tools of the server "s", each given as a name or `[name, arguments]`. */
export const calling = (...calls) => ({
  calls: calls.map((call) => [call].flat()).map(([name, args]) => ({
    name: `s__${name}`,
    arguments: args,
  })),
});

export const DONE = { text: "Done." };

/** A script for any number of responses: `turn` first, then an answer once there are results. */
export const thenAnswer = (turn) => (body) => {
  const last = (body.messages ?? body.input).at(-1);
  return last.role === "user" && !JSON.stringify(last).includes("image_url") ? turn : DONE;
};

/** Calls tools of the stdio server, each in a round of its own, and returns the `mcp_call` items. */
export async function runStdioCalls(calls, { server, ...config } = {}) {
  const script = [...calls.map((call) => calling(call)), DONE];
  const { gateway } = await startWithModel(script, {
    mcpServers: { s: stdioServer({ attach: true, ...server }) },
    ...config,
  });
  return { gateway, items: itemsOf((await gateway.stream()).response, "mcp_call") };
}
