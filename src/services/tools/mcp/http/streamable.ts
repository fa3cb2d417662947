import { setTimeout as sleep } from "node:timers/promises";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type {
  FetchLike,
  Transport,
  TransportSendOptions,
} from "@modelcontextprotocol/sdk/shared/transport.js";
import type { JSONRPCMessage } from "@modelcontextprotocol/sdk/types.js";
import { asObject, parseJson } from "../../../../domain/json.ts";
import { McpError } from "../connection.ts";
import { type HttpTarget, limitBody } from "./fetch.ts";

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
export class StreamableTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;

  readonly #inner: StreamableHTTPClientTransport;
  readonly #pending = new Map<unknown, PendingRequest>();
  #closing: Promise<void> | undefined;

  constructor(target: HttpTarget) {
    this.#inner = new StreamableHTTPClientTransport(target.url, {
      requestInit: { headers: target.headers },
      fetch: this.#wrapFetch(target),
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
      const response = await fetch(url, {
        ...init,
        signal: request?.controller.signal ?? init?.signal,
      });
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
