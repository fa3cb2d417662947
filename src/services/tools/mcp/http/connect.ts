import { SSEClientTransport, SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import { Effect, Redacted, type Scope } from "effect";
import type { HttpEndpoint } from "../../../../domain/tools/mcp_server.ts";
import type { Connection, McpError } from "../connection.ts";
import type { MessageGate } from "../message_limiter.ts";
import type { Network } from "../network.ts";
import { secretsGivenTo } from "../redaction.ts";
import { connectOver, type Link } from "../sdk_connection.ts";
import { classifyInSession, fetchThrough, type HttpTarget, watchBody } from "./fetch.ts";
import { streamableLink } from "./streamable.ts";

/** How a server with only the older transport answers a POST. */
const NOT_STREAMABLE = [400, 404, 405];

/** Connects over streamable HTTP, or over SSE if the server turns that down. */
export const dialHttp = (
  endpoint: HttpEndpoint,
  network: Network,
  newGate: () => MessageGate,
): Effect.Effect<Connection, McpError, Scope.Scope> => {
  const headers = Redacted.value(endpoint.headers);
  const secrets = secretsGivenTo(endpoint).all;
  const target = {
    url: endpoint.url,
    headers,
    newGate,
    fetch: fetchThrough(endpoint.trusted ? network.trusted : network.publicOnly),
  };
  const over = (link: typeof sseLink) =>
    Effect.suspend(() => connectOver({ secrets, ...link(target) }));

  return over(streamableLink).pipe(
    Effect.catchIf(
      ({ reason, code = 0 }) => reason === "Http" && NOT_STREAMABLE.includes(code),
      // If neither works, the first refusal is the more telling.
      (refusal) => Effect.orElseFail(over(sseLink), () => refusal),
    ),
  );
};

/* eslint-disable @typescript-eslint/no-deprecated -- servers that predate streamable HTTP need it */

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
