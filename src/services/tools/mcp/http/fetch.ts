import { SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { fetch, type Response as Fetched } from "undici";
import type { HeaderMap } from "../../../../domain/headers.ts";
import { describeCause } from "../../../../domain/text.ts";
import { endsEvent } from "../../../admission/message_meter.ts";
import type { Outbound } from "../../../outbound.ts";
import { McpError, sessionExpired } from "../connection.ts";
import type { MessageGate } from "../message_limiter.ts";

type Fetch = (url: string | URL, init?: RequestInit) => Promise<Fetched>;

/** Where and how an HTTP transport connects. */
export interface HttpTarget {
  readonly url: URL;
  readonly headers: HeaderMap;
  readonly fetch: Fetch;
  readonly newGate: () => MessageGate;
}

/**
 * A `fetch` on our own dispatcher. It follows no redirect: the SDK follows those within the origin
 * through this same function, so each hop is judged and no header goes to another host.
 */
export const fetchThrough = (outbound: Outbound): Fetch => (url, init) =>
  fetch(url, {
    method: init?.method,
    headers: [...new Headers(init?.headers)],
    body: typeof init?.body === "string" ? init.body : undefined,
    signal: init?.signal,
    redirect: "manual",
    dispatcher: outbound(new URL(url)),
  });

export interface BodyWatcher {
  readonly onRefused: (why: McpError) => void;
  /** Called when the body stops, whether it ended or was cut. */
  readonly onEnd?: () => void;
}

/** Passes a response on while watching its body, and ends it at a message that `gate` refuses. */
export const watchBody = (response: Fetched, gate: MessageGate, watcher: BodyWatcher): Response => {
  const head = { status: response.status, headers: [...response.headers] };
  if (response.body === null) return new Response(null, head);
  const reader: ReadableStreamDefaultReader<Uint8Array> = response.body.getReader();
  const isStream = response.headers.get("content-type")?.includes("text/event-stream") === true;

  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      // A cut is passed on as an end: an error would discard what the SDK has not yet read.
      const { value } = await reader.read().catch(() => ({ value: undefined }));
      const refusal = value && gate.add(value);
      if (value !== undefined && refusal === undefined) {
        if (isStream && endsEvent(value)) gate.end();
        controller.enqueue(value);
        return;
      }
      gate.end();
      if (refusal) watcher.onRefused(refusal);
      controller.close();
      watcher.onEnd?.();
      await reader.cancel().catch(() => undefined);
    },
    cancel: (reason) => {
      gate.end();
      return reader.cancel(reason);
    },
  });
  return new Response(body, head);
};

/** Failures that come before any byte of the request is sent. */
const BEFORE_SENDING = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_)/;

/** Sorts what the SDK's HTTP transports throw by whether the request can have run. */
export const classifyHttpFailure = (cause: unknown): McpError | undefined => {
  if (!(cause instanceof Error)) return undefined;
  if (cause instanceof McpError) return cause;
  if ("code" in cause && BEFORE_SENDING.test(String(cause.code))) {
    const message = `Could not connect to the server: ${describeCause(cause)}.`;
    return new McpError({ reason: "Undelivered", message });
  }
  const code = statusOf(cause);
  if (code === undefined) return classifyHttpFailure(cause.cause);
  const said = cause.message.replace(/^.*?POSTing to endpoint[^:]*: ?/, "").replace(/\s+/g, " ");
  const message = `The server answered HTTP ${code}${said === "" ? "." : `: ${said}`}`;
  return new McpError({ reason: "Http", code, message });
};

/** Within a session, 404 means that it has expired. */
export const classifyInSession = (cause: unknown): McpError | undefined => {
  const error = classifyHttpFailure(cause);
  return error?.code === 404 ? sessionExpired() : error;
};

const statusOf = (cause: Error): number | undefined => {
  const status = cause instanceof StreamableHTTPError || cause instanceof SseError
    ? cause.code
    // The older transport throws a plain Error.
    : Number(/^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(cause.message)?.[1]);
  return status !== undefined && status >= 300 ? status : undefined;
};
