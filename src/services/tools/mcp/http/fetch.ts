// The `fetch` that both HTTP transports give to the SDK.
import { fetch, type Response as UndiciResponse } from "undici";
import type { HeaderMap } from "../../../../domain/headers.ts";
import { endOfLastEvent } from "../../../admission/message_meter.ts";
import type { Outbound } from "../../../outbound.ts";
import type { McpError } from "../connection.ts";
import type { MessageLimiter } from "../message_limiter.ts";

type Fetch = (url: string | URL, init?: RequestInit) => Promise<UndiciResponse>;

/** Where and how an HTTP transport connects. */
export interface HttpTarget {
  readonly url: URL;
  readonly headers: HeaderMap;
  readonly fetch: Fetch;
  readonly makeLimiter: () => MessageLimiter;
}

/**
 * A `fetch` that uses our dispatchers and follows no redirect. The SDK follows same-origin
 * redirects by calling it again, so each hop's address is checked and no header leaves the origin.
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

interface BodyHandlers {
  readonly onOverLimit: (error: McpError) => void;
  /** Called when the body stops, whether or not it is complete. */
  readonly onEnd?: () => void;
}

/** Passes a response on, and ends its body at the first message that is over a limit. */
export const limitBody = (
  response: UndiciResponse,
  limiter: MessageLimiter,
  handlers: BodyHandlers,
): Response => {
  const init = { status: response.status, headers: [...response.headers] };
  if (response.body === null) return new Response(null, init);
  const reader: ReadableStreamDefaultReader<Uint8Array> = response.body.getReader();
  const isSse = response.headers.get("content-type")?.includes("text/event-stream") === true;

  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      // A read error becomes a normal end, since an error would discard the chunks still queued.
      const { value } = await reader.read().catch(() => ({ value: undefined }));
      const error = value && limiter.add(value);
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
