// MCP over streamable HTTP, and over the older SSE transport.
import { setTimeout as sleep } from "node:timers/promises";
import zlib from "node:zlib";
import { SSEClientTransport, SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import {
  StreamableHTTPClientTransport,
  StreamableHTTPError,
} from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type {
  FetchLike,
  Transport,
  TransportSendOptions,
} from "@modelcontextprotocol/sdk/shared/transport.js";
import type { JSONRPCMessage } from "@modelcontextprotocol/sdk/types.js";
import { Effect, Redacted, type Scope } from "effect";
import type { Response as UndiciResponse } from "undici";
import type { HeaderMap } from "../../../domain/headers.ts";
import { asObject, parseJson } from "../../../domain/json.ts";
import { describeCause } from "../../../domain/text.ts";
import type { HttpEndpoint } from "../../../domain/tools/mcp_server.ts";
import { endOfLastEvent } from "../../admission/in_flight.ts";
import { unzstd } from "../../compression/zstd.ts";
import { type Connection, McpError, sessionExpired } from "./connection.ts";
import { exactConnection, exactFetch } from "./exact_numbers.ts";
import type { MessageLimiter } from "./message_limiter.ts";
import type { Fetch, ServerAccess } from "./network.ts";
import { secretsOf } from "./redaction.ts";
import { connectTransport, type TransportOptions } from "./sdk_connection.ts";

/** The statuses with which a server that has only the SSE transport answers a POST. */
const NOT_STREAMABLE = [400, 404, 405];

/** Connects over streamable HTTP, and falls back to SSE if the server rejects that. */
export const connectHttp = (
  endpoint: HttpEndpoint,
  { fetch, tokens }: ServerAccess,
  makeLimiter: () => MessageLimiter,
): Effect.Effect<Connection, McpError, Scope.Scope> => {
  const target: HttpTarget = {
    url: endpoint.url,
    headers: Redacted.value(endpoint.headers),
    fetch,
    makeLimiter,
  };
  const secrets = secretsOf(endpoint).all;
  const connectOver = (makeTransport: (target: HttpTarget) => TransportOptions) =>
    Effect.suspend(() => connectTransport(makeTransport(target), secrets)).pipe(
      Effect.map((connection) => ({ ...exactConnection(connection), tokens })),
    );

  return Effect.catchIf(
    connectOver(streamableHttp),
    ({ reason, code = 0 }) => reason === "Http" && NOT_STREAMABLE.includes(code),
    // If both fail, the first error is the more useful one.
    (error) => Effect.orElseFail(connectOver(sse), () => error),
  );
};

const streamableHttp = (target: HttpTarget): TransportOptions => {
  const transport = new StreamableTransport(target);
  const classifyError = (cause: unknown) =>
    transport.hasSession ? classifySessionError(cause) : classifyHttpError(cause);
  return { transport, classifyError };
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
    fetch: exactFetch(async (url, init) =>
      limitBody(await fetch(url, init), makeLimiter(), { onOverLimit })
    ),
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

/** How long a server has to acknowledge the end of its session. */
const TERMINATE_TIMEOUT_MILLIS = 1000;

/** A request that has been sent and not yet answered. */
interface PendingRequest {
  readonly settle: (error?: unknown) => void;
  readonly controller: AbortController;
  /** Whether the server's events have ids, in which case the SDK resumes a broken stream. */
  resumable: boolean;
  streamEnded: boolean;
}

/**
 * Wraps the SDK's streamable HTTP transport. On its own, that leaves a request waiting when its
 * stream breaks, keeps the socket of a cancelled request open, and reads messages of any size.
 */
class StreamableTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;

  readonly #inner: StreamableHTTPClientTransport;
  readonly #pending = new Map<unknown, PendingRequest>();
  #closing: Promise<void> | undefined;

  constructor(target: HttpTarget) {
    this.#inner = new StreamableHTTPClientTransport(target.url, {
      requestInit: { headers: target.headers },
      fetch: exactFetch(this.#wrapFetch(target)),
    });
    this.#inner.onclose = () => this.onclose?.();
    this.#inner.onmessage = (message) => {
      if (!("method" in message)) this.#pending.get(message.id)?.settle();
      this.onmessage?.(message);
    };
    this.#inner.onerror = ({ message }) => {
      if (message.startsWith("Maximum reconnection attempts")) this.#failDisconnectedRequests();
    };
  }

  get hasSession(): boolean {
    return this.#inner.sessionId !== undefined;
  }

  start(): Promise<void> {
    return this.#inner.start();
  }

  setProtocolVersion(version: string): void {
    this.#inner.setProtocolVersion(version);
  }

  /** Stays pending until a request is answered, since rejecting is how to fail it in the SDK. */
  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if (!("method" in message)) return this.#inner.send(message, options);
    if (!("id" in message)) {
      const cancelled = this.#pending.get(message.params?.requestId);
      return this.#inner.send(message, options).finally(() => cancelled?.controller.abort());
    }
    return new Promise((resolve, reject) => {
      const request: PendingRequest = {
        settle: (error) => {
          this.#pending.delete(message.id);
          if (error instanceof Error) reject(error);
          else resolve();
        },
        controller: new AbortController(),
        resumable: false,
        streamEnded: false,
      };
      this.#pending.set(message.id, request);
      request.controller.signal.addEventListener("abort", () => request.settle());
      const onresumptiontoken = () => {
        request.resumable = true;
      };
      this.#inner.send(message, { ...options, onresumptiontoken }).catch(request.settle);
    });
  }

  close(): Promise<void> {
    return this.#closing ??= (async () => {
      const terminated = this.#inner.terminateSession().catch(() => undefined);
      await Promise.race([terminated, sleep(TERMINATE_TIMEOUT_MILLIS, undefined, { ref: false })]);
      await this.#inner.close();
      for (const request of this.#pending.values()) request.controller.abort();
    })();
  }

  #failDisconnectedRequests(): void {
    for (const request of this.#pending.values()) {
      if (request.streamEnded) request.settle(connectionLost());
    }
  }

  #wrapFetch({ fetch, makeLimiter }: HttpTarget): FetchLike {
    return async (url, init) => {
      const sent = asObject(typeof init?.body === "string" ? parseJson(init.body) : undefined);
      const request = "method" in sent ? this.#pending.get(sent.id) : undefined;
      const signal = request?.controller.signal ?? init?.signal;
      const response = await fetch(url, { ...init, signal });
      // The SDK reads 405 as "no notification stream" and reports nothing, even when resuming.
      if (init?.method === "GET" && response.status === 405) this.#failDisconnectedRequests();
      return limitBody(response, makeLimiter(), {
        onOverLimit: (error) => request?.settle(error),
        // By the next turn of the event loop, the SDK has read all that arrived.
        onEnd: () =>
          setImmediate(() => {
            if (request === undefined || !response.ok) return;
            request.streamEnded = true;
            if (!request.resumable) request.settle(connectionLost());
          }),
      });
    };
  }
}

const connectionLost = () =>
  new McpError({ reason: "Lost", message: "The connection closed before the server answered." });

/** Where and how an HTTP transport connects. */
interface HttpTarget {
  readonly url: URL;
  readonly headers: HeaderMap;
  readonly fetch: Fetch;
  readonly makeLimiter: () => MessageLimiter;
}

interface BodyHandlers {
  readonly onOverLimit: (error: McpError) => void;
  /** Called when the body stops, whether or not it is complete. */
  readonly onEnd?: () => void;
}

/** undici undoes every common encoding, but zstd only where zlib has it, which Node 20's does not. */
const decompressed = (
  body: ReadableStream<Uint8Array>,
  encoding: string | null,
): ReadableStream<Uint8Array> =>
  encoding === "zstd" && !("createZstdDecompress" in zlib)
    ? ReadableStream.from(unzstd(body, { live: true }))
    : body;

/** Passes a response on, and ends its body at the first message that is over a limit. */
const limitBody = (response: UndiciResponse, limiter: MessageLimiter, handlers: BodyHandlers) => {
  const init = { status: response.status, headers: [...response.headers] };
  if (response.body === null) return new Response(null, init);
  const reader = decompressed(response.body, response.headers.get("content-encoding")).getReader();
  const isSse = response.headers.get("content-type")?.includes("text/event-stream") === true;
  // A request that is cancelled while its answer waits for room gives up its place and its memory.
  reader.closed.catch(limiter.end);

  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      // A read error becomes a normal end, since an error would discard the chunks still queued.
      const { value } = await reader.read().catch(() => ({ value: undefined }));
      const error = value && await limiter.add(value);
      if (value !== undefined && error === undefined) {
        if (isSse && endOfLastEvent(value) > 0) limiter.end();
        controller.enqueue(value);
        return;
      }
      limiter.end();
      if (error) handlers.onOverLimit(error);
      controller.close();
      handlers.onEnd?.();
      await reader.cancel().catch(() => undefined);
    },
    cancel: (reason) => {
      limiter.end();
      return reader.cancel(reason);
    },
  });
  return new Response(body, init);
};
