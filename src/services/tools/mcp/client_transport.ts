// What the SDK's client is given in place of the real transport.
import type {
  JSONRPCMessage,
  JSONRPCNotification,
  Transport,
  TransportSendOptions,
} from "@modelcontextprotocol/client";

const MAX_UNSENT_ANSWERS = 16;

interface Handlers {
  /** The SDK runs its own handlers a tick later, and misses progress that arrives with a result. */
  readonly onNotification: (notification: JSONRPCNotification) => void;
  readonly onClose: () => void;
}

/**
 * Stands between one client and a transport that may outlive it, and keeps a server's irregular
 * messages from harming the client.
 */
export class ClientTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  readonly hasPerRequestStream: boolean;

  readonly #inner: Transport;
  #unsentAnswers = 0;

  constructor(inner: Transport, { onNotification, onClose }: Handlers) {
    this.#inner = inner;
    this.hasPerRequestStream = inner.hasPerRequestStream === true;
    inner.onclose = () => {
      onClose();
      this.onclose?.();
    };
    inner.onmessage = (message) => {
      if ("result" in message) this.#deliver(withResultType(message));
      else if (!("method" in message)) this.#deliver(message);
      else if ("id" in message) this.#deliverRequest(message);
      else {
        onNotification(message);
        this.#deliver(message);
      }
    };
  }

  start(): Promise<void> {
    return this.#inner.start();
  }

  setProtocolVersion(version: string): void {
    this.#inner.setProtocolVersion?.(version);
  }

  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    const sending = this.#inner.send(message, options);
    return "method" in message ? sending : sending.finally(() => this.#unsentAnswers--);
  }

  /** The client calls this when a handshake fails, but the next one may use the same process. */
  close(): Promise<void> {
    return Promise.resolve();
  }

  /**
   * The SDK answers each request from a server, such as a ping. Those answers would pile up if the
   * server sent requests without end and took no answers, so then its requests are ignored.
   */
  #deliverRequest(request: JSONRPCMessage): void {
    if (this.#unsentAnswers >= MAX_UNSENT_ANSWERS) return;
    this.#unsentAnswers++;
    this.#deliver(request);
  }

  /** The SDK throws on some unexpected messages. In a socket's handler that would crash Node. */
  #deliver(message: JSONRPCMessage): void {
    try {
      this.onmessage?.(message);
    } catch {
      // No request was waiting for this message.
    }
  }
}

type Answer = Extract<JSONRPCMessage, { result: unknown }>;

/** The specification reads a result with no type as complete, but the SDK would refuse it. */
const withResultType = (answer: Answer): Answer => ({
  ...answer,
  result: { resultType: "complete", ...answer.result },
});
