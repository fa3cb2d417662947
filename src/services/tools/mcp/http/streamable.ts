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
import type { Link } from "../sdk_connection.ts";
import { classifyHttpFailure, classifyInSession, type HttpTarget, watchBody } from "./fetch.ts";

/** How long a server gets to acknowledge the end of its session. */
const GOODBYE_MILLIS = 1000;

/** A request that has been sent and not yet answered. */
interface Pending {
  readonly settle: (error?: unknown) => void;
  readonly abort: AbortController;
  /** Whether the server numbered its events, in which case the SDK resumes a cut stream. */
  resumable: boolean;
  cut: boolean;
}

export const streamableLink = (target: HttpTarget): Link => {
  const transport = new WatchedTransport(target);
  return {
    transport,
    classify: (cause) => (transport.inSession ? classifyInSession : classifyHttpFailure)(cause),
  };
};

/**
 * The SDK's streamable transport, watched. Alone, it leaves a request waiting when its stream is
 * cut, keeps the socket of a cancelled one open, and reads a message of any size.
 */
class WatchedTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;

  readonly #inner: StreamableHTTPClientTransport;
  readonly #pending = new Map<unknown, Pending>();
  #closing: Promise<void> | undefined;

  constructor(target: HttpTarget) {
    this.#inner = new StreamableHTTPClientTransport(target.url, {
      requestInit: { headers: target.headers },
      fetch: this.#watching(target),
    });
    this.#inner.onclose = () => this.onclose?.();
    this.#inner.onmessage = (message) => {
      if (!("method" in message)) this.#pending.get(message.id)?.settle();
      this.onmessage?.(message);
    };
    this.#inner.onerror = ({ message }) => {
      if (message.startsWith("Maximum reconnection attempts")) this.#giveUpCutRequests();
    };
  }

  get inSession(): boolean {
    return this.#inner.sessionId !== undefined;
  }

  start(): Promise<void> {
    return this.#inner.start();
  }

  setProtocolVersion(version: string): void {
    this.#inner.setProtocolVersion(version);
  }

  /** For a request, settles with its answer. The SDK fails a request whose `send` rejects. */
  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if (!("method" in message)) return this.#inner.send(message, options);
    if (!("id" in message)) {
      const cancelled = this.#pending.get(message.params?.requestId);
      return this.#inner.send(message, options).finally(() => cancelled?.abort.abort());
    }
    return new Promise((resolve, reject) => {
      const request: Pending = {
        settle: (error) => {
          this.#pending.delete(message.id);
          if (error instanceof Error) reject(error);
          else resolve();
        },
        abort: new AbortController(),
        resumable: false,
        cut: false,
      };
      this.#pending.set(message.id, request);
      request.abort.signal.addEventListener("abort", () => request.settle());
      const onresumptiontoken = () => {
        request.resumable = true;
      };
      this.#inner.send(message, { ...options, onresumptiontoken }).catch(request.settle);
    });
  }

  close(): Promise<void> {
    return this.#closing ??= (async () => {
      const goodbye = this.#inner.terminateSession().catch(() => undefined);
      await Promise.race([goodbye, sleep(GOODBYE_MILLIS, undefined, { ref: false })]);
      await this.#inner.close();
      for (const request of this.#pending.values()) request.abort.abort();
    })();
  }

  #giveUpCutRequests(): void {
    for (const request of this.#pending.values()) if (request.cut) request.settle(lost());
  }

  #watching({ fetch, newGate }: HttpTarget): FetchLike {
    return async (url, init) => {
      const sent = asObject(typeof init?.body === "string" ? parseJson(init.body) : undefined);
      const request = "method" in sent ? this.#pending.get(sent.id) : undefined;
      const response = await fetch(url, { ...init, signal: request?.abort.signal ?? init?.signal });
      // The SDK takes this status for a server with nothing to say, even when it was resuming.
      if (init?.method === "GET" && response.status === 405) this.#giveUpCutRequests();
      return watchBody(response, newGate(), {
        onRefused: (why) => request?.settle(why),
        // By the next turn of the event loop, the SDK has read all that arrived.
        onEnd: () =>
          setImmediate(() => {
            if (request === undefined || !response.ok) return;
            request.cut = true;
            if (!request.resumable) request.settle(lost());
          }),
      });
    };
  }
}

const lost = () =>
  new McpError({ reason: "Lost", message: "The connection closed before the server answered." });
