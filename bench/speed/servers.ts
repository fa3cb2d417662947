// Serves the scripted model, and the MCP server that Sluice is put in front of.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { toolServer } from "./tools.js";

export async function listen(handler: RequestListener): Promise<{ port: number; close(): void }> {
  const server = createServer({ keepAliveTimeout: 600_000 }, handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => {
    server.close().closeAllConnections();
  };
  return { port: (server.address() as AddressInfo).port, close };
}

/** An MCP server over HTTP. It counts its handshakes and tool listings in `counts`. */
export function mcpOverHttp(counts: { setUps: number }): RequestListener {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();
  const open = async () => {
    counts.setUps++;
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await toolServer(() => counts.setUps++).connect(transport);
    return transport;
  };
  return (request, response) =>
    void Promise.resolve(sessions.get(request.headers["mcp-session-id"]) ?? open())
      .then((transport) => transport.handleRequest(request, response));
}
