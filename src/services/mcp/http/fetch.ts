import { fetch, type Response as Fetched } from "undici";
import type { HeaderMap } from "../../../domain/headers.ts";
import type { Outbound } from "../../outbound.ts";

type Fetch = (url: string | URL, init?: RequestInit) => Promise<Fetched>;

/** Where and how an HTTP transport connects. */
export interface HttpTarget {
  readonly url: URL;
  readonly headers: HeaderMap;
  readonly fetch: Fetch;
  readonly messageSize: number;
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
  readonly onTooLarge: () => void;
  /** Called when the body stops, whether it ended or was cut. */
  readonly onEnd?: () => void;
}

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** Passes a response on while watching its body, and ends it at a message past `limit`. */
export const watchBody = (response: Fetched, limit: number, watcher: BodyWatcher): Response => {
  const head = { status: response.status, headers: [...response.headers] };
  if (response.body === null) return new Response(null, head);
  const reader: ReadableStreamDefaultReader<Uint8Array> = response.body.getReader();
  const isStream = response.headers.get("content-type")?.includes("text/event-stream") === true;
  let size = 0;

  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      // A cut is passed on as an end: an error would discard what the SDK has not yet read.
      const { value } = await reader.read().catch(() => ({ value: undefined }));
      size += value?.length ?? 0;
      if (value !== undefined && size <= limit) {
        if (isStream && endsEvent(value)) size = 0;
        controller.enqueue(value);
        return;
      }
      if (size > limit) watcher.onTooLarge();
      controller.close();
      watcher.onEnd?.();
      await reader.cancel().catch(() => undefined);
    },
    cancel: (reason) => reader.cancel(reason),
  });
  return new Response(body, head);
};

/** Whether the bytes hold the blank line that ends a server-sent event. */
const endsEvent = (bytes: Uint8Array): boolean => {
  for (let at = bytes.indexOf(LINE_FEED); at !== -1; at = bytes.indexOf(LINE_FEED, at + 1)) {
    if (bytes[at + 1] === LINE_FEED || bytes[at + 1] === CARRIAGE_RETURN) return true;
  }
  return false;
};
