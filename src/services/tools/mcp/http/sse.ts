/* eslint-disable @typescript-eslint/no-deprecated -- servers that predate streamable HTTP need it */
import { SSEClientTransport, SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import type { McpError } from "../mcp_error.ts";
import type { Link } from "../sdk_connection.ts";
import { classifyInSession } from "./failures.ts";
import { type HttpTarget, watchBody } from "./fetch.ts";

/** The older HTTP transport, in which one event stream carries the whole session. */
export const sseLink = ({ url, headers, fetch, newGate }: HttpTarget): Link => {
  let whyClosed = "The server closed the connection.";
  const onRefused = ({ message }: McpError) => {
    whyClosed = message;
  };
  const transport = new SSEClientTransport(url, {
    requestInit: { headers },
    fetch: async (to, init) => watchBody(await fetch(to, init), newGate(), { onRefused }),
  });
  // Left alone, the event source would reconnect into a session that was never initialised. It
  // arms that timer after this handler returns, so closing has to wait a turn.
  transport.onerror = (error) => {
    if (error instanceof SseError) queueMicrotask(() => void transport.close());
  };
  return { transport, classify: classifyInSession, whyClosed: () => whyClosed };
};
