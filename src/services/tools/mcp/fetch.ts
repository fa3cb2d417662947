// The `fetch` through which an HTTP connection reaches its server.
import { fetch, type Response } from "undici";
import type { Outbound } from "../../outbound.ts";

export type Fetch = (url: string | URL, init?: RequestInit) => Promise<Response>;

/** How a connection reaches its server. */
export interface ServerAccess {
  /** If it rejects with an `McpError`, the caller gets that error. */
  readonly fetch: Fetch;
  /** The tokens that `fetch` has sent lately, which the server might echo. */
  readonly tokens?: () => ReadonlyArray<string>;
}

export interface Network {
  /** For hosts that the operator named. */
  readonly trusted: Fetch;
  /**
   * For all other hosts. It checks the address that it actually connects to, which defeats DNS
   * rebinding. It uses no proxy, because a proxy would resolve the name again.
   */
  readonly publicOnly: Fetch;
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

export const isEventStream = ({ headers }: { readonly headers: Pick<Headers, "get"> }): boolean =>
  /^\s*text\/event-stream/i.test(headers.get("content-type") ?? "");
