import { SSEClientTransport, SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { Effect, Redacted, type Scope } from "effect";
import { describeCause } from "../../../../domain/text.ts";
import type { HttpEndpoint } from "../../../../domain/tools/mcp_server.ts";
import { type Connection, McpError, sessionExpired } from "../connection.ts";
import type { MessageLimiter } from "../message_limiter.ts";
import type { Network } from "../network.ts";
import { secretsOf } from "../redaction.ts";
import { connectTransport, type TransportOptions } from "../sdk_connection.ts";
import { fetchThrough, type HttpTarget, limitBody } from "./fetch.ts";
import { StreamableTransport } from "./streamable.ts";

/** The statuses with which a server that has only the SSE transport answers a POST. */
const NOT_STREAMABLE = [400, 404, 405];

/** Connects over streamable HTTP, and falls back to SSE if the server rejects that. */
export const connectHttp = (
  endpoint: HttpEndpoint,
  network: Network,
  makeLimiter: () => MessageLimiter,
): Effect.Effect<Connection, McpError, Scope.Scope> => {
  const target: HttpTarget = {
    url: endpoint.url,
    headers: Redacted.value(endpoint.headers),
    fetch: fetchThrough(endpoint.trusted ? network.trusted : network.publicOnly),
    makeLimiter,
  };
  const secrets = secretsOf(endpoint).all;
  const connectOver = (makeTransport: (target: HttpTarget) => TransportOptions) =>
    Effect.suspend(() => connectTransport(makeTransport(target), secrets));

  return Effect.catchIf(
    connectOver(streamableHttp),
    ({ reason, code = 0 }) => reason === "Http" && NOT_STREAMABLE.includes(code),
    // If both fail, the first error is the more useful one.
    (error) => Effect.orElseFail(connectOver(sse), () => error),
  );
};

const streamableHttp = (target: HttpTarget): TransportOptions => {
  const transport = new StreamableTransport(target);
  return {
    transport,
    classifyError: (cause) =>
      transport.hasSession ? classifySessionError(cause) : classifyHttpError(cause),
  };
};

/** The older HTTP transport, in which one event stream carries the whole session. */
const sse = ({ url, headers, fetch, makeLimiter }: HttpTarget): TransportOptions => {
  let closeReason: string | undefined;
  const onOverLimit = ({ message }: McpError) => {
    closeReason = message;
  };
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- older servers have no other
  const transport = new SSEClientTransport(url, {
    requestInit: { headers },
    fetch: async (url, init) => limitBody(await fetch(url, init), makeLimiter(), { onOverLimit }),
  });
  // The event source would reconnect into a session that was never initialised. It sets its timer
  // for that after this handler returns, so the close has to wait for a microtask.
  transport.onerror = (error) => {
    if (error instanceof SseError) queueMicrotask(() => void transport.close());
  };
  return { transport, classifyError: classifySessionError, closeReason: () => closeReason };
};

/** The codes of errors that happen before any byte of the request is sent. */
const CONNECT_ERROR = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_)/;

/** Classifies an error from the SDK's HTTP transports by whether the request may have run. */
const classifyHttpError = (cause: unknown): McpError | undefined => {
  if (!(cause instanceof Error)) return undefined;
  if (cause instanceof McpError) return cause;
  if ("code" in cause && CONNECT_ERROR.test(String(cause.code))) {
    const message = `Could not connect to the server: ${describeCause(cause)}.`;
    return new McpError({ reason: "Undelivered", message });
  }
  const code = statusOf(cause);
  if (code === undefined) return classifyHttpError(cause.cause);
  const body = cause.message.replace(/^.*?POSTing to endpoint[^:]*: ?/, "").replace(/\s+/g, " ");
  const message = `The server answered HTTP ${code}${body === "" ? "." : `: ${body}`}`;
  return new McpError({ reason: "Http", code, message });
};

/** Once there is a session, 404 means that it has expired. */
const classifySessionError = (cause: unknown): McpError | undefined => {
  const error = classifyHttpError(cause);
  return error?.code === 404 ? sessionExpired() : error;
};

const statusOf = (cause: Error): number | undefined => {
  const status = cause instanceof StreamableHTTPError || cause instanceof SseError
    ? cause.code
    // The SSE transport throws a plain Error for a POST.
    : Number(/^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(cause.message)?.[1]);
  return status !== undefined && status >= 300 ? status : undefined;
};
