// Connects to an MCP server over HTTP, and tells from an HTTP error whether a request may have run.
import { InsufficientScopeError, SdkHttpError, SseError } from "@modelcontextprotocol/client";
import { Effect, Redacted, type Scope } from "effect";
import { asObject, asString, parseJson } from "../../../domain/json.ts";
import { describeCause } from "../../../domain/text.ts";
import type { HttpEndpoint } from "../../../domain/tools/mcp_server.ts";
import { type Connection, McpError, ServerCode, sessionExpired } from "./connection.ts";
import { exactConnection } from "./exact_numbers.ts";
import { type HttpTarget, sseTransport, StreamableTransport } from "./http_transports.ts";
import type { MessageLimiter } from "./message_limiter.ts";
import { CURRENT_REVISION, type Handshake, type Negotiate } from "./negotiation.ts";
import type { Fetch, ServerAccess } from "./fetch.ts";
import { secretsOf, withTokens } from "./redaction.ts";
import { connectTransport, type TransportOptions } from "./sdk_connection.ts";

/** The statuses with which a server that has only the SSE transport answers a POST. */
const NOT_STREAMABLE = [400, 404, 405];

/** Connects over streamable HTTP, and falls back to SSE if the server rejects that. */
export const connectHttp = (
  endpoint: HttpEndpoint,
  { fetch, tokens }: ServerAccess,
  makeLimiter: () => MessageLimiter,
  negotiate: Negotiate,
): Effect.Effect<Connection, McpError, Scope.Scope> => {
  const target: HttpTarget = {
    url: endpoint.url,
    headers: Redacted.value(endpoint.headers),
    fetch,
    makeLimiter,
  };
  const secrets = secretsOf(endpoint);
  const connectOver = Effect.fnUntraced(
    function* (makeTransport: Transports, handshake: Handshake) {
      const options = makeTransport(target);
      const close = Effect.ignore(Effect.tryPromise(() => options.transport.close()));
      yield* Effect.addFinalizer(() => close);
      const connection = yield* Effect.tapError(
        connectTransport(options, handshake, () => withTokens(secrets, tokens?.()).all),
        () => close,
      );
      return { ...exactConnection(connection), tokens };
    },
  );

  return negotiate((handshake) =>
    Effect.catchIf(
      connectOver(streamableHttp, handshake),
      ({ reason, code = 0 }) =>
        handshake.revision !== CURRENT_REVISION && reason === "Http" &&
        NOT_STREAMABLE.includes(code),
      (first) =>
        Effect.mapError(
          connectOver(sse, handshake),
          (error) => showsSse(error) ? error : first,
        ),
    )
  );
};

/** Whether a failure came from a real SSE endpoint. If not, that of the POST says more. */
const showsSse = ({ reason, code, unsent }: McpError): boolean =>
  reason === "Rpc" || code === 401 || code === 403 || unsent === true;

type Transports = (target: HttpTarget) => TransportOptions;

const streamableHttp: Transports = (target) => {
  const transport = new StreamableTransport(target);
  const classifyError = (cause: unknown) =>
    transport.hasSession ? classifySessionError(cause) : classifyHttpError(cause);
  return { transport, classifyError };
};

const sse: Transports = (target) => {
  let closeReason: string | undefined;
  // The event source keeps only the text of what `fetch` throws.
  let thrown: unknown;
  const fetch: Fetch = (url, init) =>
    target.fetch(url, init).catch((cause: unknown) => {
      thrown = cause;
      throw cause;
    });
  const transport = sseTransport({ ...target, fetch }, ({ message }) => {
    closeReason = message;
  });
  const classifyError = (cause: unknown) =>
    classifySessionError(cause instanceof SseError ? thrown ?? cause : cause);
  return { transport, classifyError, closeReason: () => closeReason };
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
  const body = bodyOf(cause).replace(/\s+/g, " ");
  // The current revision sends this JSON-RPC error with a status of its own.
  const { code: rpcCode, message: text } = asObject(asObject(parseJson(body)).error);
  if (code === 404 && rpcCode === ServerCode.methodNotFound) {
    return new McpError({ reason: "Rpc", code: rpcCode, message: asString(text) });
  }
  const message = `The server answered HTTP ${code}${body === "" ? "." : `: ${body}`}`;
  return new McpError({ reason: "Http", code, message });
};

/** Once there is a session, 404 means that it has expired. */
const classifySessionError = (cause: unknown): McpError | undefined => {
  const error = classifyHttpError(cause);
  return error?.code === 404 ? sessionExpired() : error;
};

const statusOf = (cause: Error): number | undefined => {
  if (cause instanceof InsufficientScopeError) return 403;
  if (cause instanceof SdkHttpError) return cause.data.status;
  const status = cause instanceof SseError
    ? cause.code
    // The SSE transport throws a plain Error for a POST.
    : Number(/^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(cause.message)?.[1]);
  return status !== undefined && status >= 300 ? status : undefined;
};

/** For a redirect that it did not follow, the SDK's message says more than the body. */
const bodyOf = (cause: Error): string =>
  cause instanceof SdkHttpError && cause.data.status >= 400
    ? asString(cause.data.text)
    : cause.message.replace(/^.*?POSTing to endpoint[^:]*: ?/, "");
