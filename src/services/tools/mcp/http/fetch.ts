import { fetch, type Response as Fetched } from "undici";
import type { HeaderMap } from "../../../../domain/headers.ts";
import { endsEvent } from "../../../admission/message_meter.ts";
import type { Outbound } from "../../../outbound.ts";
import type { McpError } from "../mcp_error.ts";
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
