// The SDK's two HTTP transports, with Sluice's limits on what they read and how long they wait.
import { setTimeout as sleep } from "node:timers/promises";
import zlib from "node:zlib";
import {
  type FetchLike,
  type JSONRPCMessage,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
  type Transport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import type { Response as UndiciResponse } from "undici";
import type { HeaderMap } from "../../../domain/headers.ts";
import { asObject, parseJson } from "../../../domain/json.ts";
import { endOfLastEvent } from "../../admission/meters.ts";
import { unzstd } from "../../compression/zstd.ts";
import { McpError } from "./connection.ts";
import { exactFetch } from "./exact_numbers.ts";
import type { MessageLimiter } from "./message_limiter.ts";
import { type Fetch, isEventStream } from "./fetch.ts";

/** Where and how an HTTP transport connects. */
export interface HttpTarget {
  readonly url: URL;
  readonly headers: HeaderMap;
  readonly fetch: Fetch;
  readonly makeLimiter: () => MessageLimiter;
}

/** The oldest HTTP transport, in which one event stream carries the whole session. */
export const sseTransport = (
  { url, headers, fetch, makeLimiter }: HttpTarget,
  onOverLimit: (error: McpError) => void,
): Transport => {
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- older servers have no other
  const transport: Transport = new SSEClientTransport(url, {
    requestInit: { headers },
    fetch: exactFetch(
      async (url, init) => limitBody(await fetch(url, init), makeLimiter(), onOverLimit),
      (message) => transport.onmessage?.(message),
    ),
  });
  // The event source would reconnect into a session that was never initialised. It sets its timer
  // for that after this handler returns, so the close has to wait for a microtask.
  transport.onerror = (error) => {
    if (error instanceof SseError) queueMicrotask(() => void transport.close());
  };
  return transport;
};

/** How long a server has to acknowledge the end of its session. */
const TERMINATE_TIMEOUT_MILLIS = 1000;

/** A request that has been sent and not yet answered. */
interface PendingRequest {
  readonly settle: (error?: unknown) => void;
  readonly controller: AbortController;
  /** Whether the server began an event stream, in which the answer is still to come. */
  isStreamed: boolean;
}

/**
 * Wraps the SDK's streamable HTTP transport. On its own, that leaves a request waiting when its
 * stream breaks, keeps the socket of a cancelled request open, and reads messages of any size.
 */
export class StreamableTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  readonly hasPerRequestStream = true;

  readonly #inner: StreamableHTTPClientTransport;
  readonly #pending = new Map<unknown, PendingRequest>();
  #closing: Promise<void> | undefined;

  constructor(target: HttpTarget) {
    this.#inner = new StreamableHTTPClientTransport(target.url, {
      requestInit: { headers: target.headers },
      fetch: exactFetch(this.#wrapFetch(target), (message) => this.#inner.onmessage?.(message)),
    });
    this.#inner.onclose = () => this.onclose?.();
    this.#inner.onmessage = (message) => {
      if (!("method" in message)) this.#pending.get(message.id)?.settle();
      this.onmessage?.(message);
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
  send(message: JSONRPCMessage, options: TransportSendOptions = {}): Promise<void> {
    if (!("method" in message)) return this.#inner.send(message);
    if (!("id" in message)) {
      const cancelled = this.#pending.get(message.params?.requestId);
      return this.#inner.send(message).finally(() => cancelled?.controller.abort());
    }
    return new Promise((resolve, reject) => {
      const controller = new AbortController();
      const settle = (error?: unknown) => {
        if (!this.#pending.delete(message.id)) return;
        if (error instanceof Error) {
          reject(error);
          controller.abort();
        } else resolve();
      };
      const request: PendingRequest = { settle, controller, isStreamed: false };
      this.#pending.set(message.id, request);
      controller.signal.addEventListener("abort", () => settle());
      // The SDK would join this signal to the connection's, and Node 20 never frees such a join.
      options.requestSignal?.addEventListener("abort", () => controller.abort());

      const onEnd = () => {
        if (this.#pending.has(message.id)) settle(connectionLost());
      };
      this.#inner.send(message, { headers: options.headers, onRequestStreamEnd: onEnd }).then(
        () => {
          if (!request.isStreamed) onEnd();
        },
        settle,
      );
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

  #wrapFetch({ fetch, makeLimiter }: HttpTarget): FetchLike {
    return async (url, init) => {
      const sent = asObject(typeof init?.body === "string" ? parseJson(init.body) : undefined);
      const request = "method" in sent ? this.#pending.get(sent.id) : undefined;
      const signal = request?.controller.signal ?? init?.signal;
      const response = await fetch(url, { ...init, signal });
      if (request) request.isStreamed = response.status === 200 && isEventStream(response);
      return limitBody(response, makeLimiter(), (error) => request?.settle(error));
    };
  }
}

const connectionLost = () =>
  new McpError({ reason: "Lost", message: "The connection closed before the server answered." });

/** undici undoes every common encoding, but zstd only where zlib has it, which Node 20's does not. */
const decompressed = (
  body: ReadableStream<Uint8Array>,
  encoding: string | null,
): ReadableStream<Uint8Array> =>
  encoding === "zstd" && !("createZstdDecompress" in zlib)
    ? ReadableStream.from(unzstd(body, { live: true }))
    : body;

/** Passes a response on, and ends its body at the first message that is over a limit. */
const limitBody = (
  response: UndiciResponse,
  limiter: MessageLimiter,
  onOverLimit: (error: McpError) => void,
): Response => {
  const init = { status: response.status, headers: [...response.headers] };
  if (response.body === null) return new Response(null, init);
  const reader = decompressed(response.body, response.headers.get("content-encoding")).getReader();
  const isSse = isEventStream(response);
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
      if (error) onOverLimit(error);
      controller.close();
      await reader.cancel().catch(() => undefined);
    },
    cancel: (reason) => {
      limiter.end();
      return reader.cancel(reason);
    },
  });
  return new Response(body, init);
};
