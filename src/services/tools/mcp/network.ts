// Keeps a server URL that came from a request away from private addresses.
import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { Context, Effect, type Scope } from "effect";
import { Agent, buildConnector, fetch, type Response } from "undici";
import { isPublicAddress, withoutBrackets } from "../../../domain/hosts.ts";
import { quote } from "../../../domain/text.ts";
import type { Binding, HttpEndpoint } from "../../../domain/tools/mcp_server.ts";
import type { Config } from "../../config.ts";
import { makeOutbound, type Outbound, scopedDispatcher } from "../../outbound.ts";
import { McpError } from "./connection.ts";

type Resolve = (hostname: string) => Promise<ReadonlyArray<{ address: string; family: number }>>;

/** Resolves the host names that come from requests. Tests replace it. */
export class Resolver extends Context.Reference<Resolver>()("sluice/Resolver", {
  defaultValue: (): Resolve => (hostname) => lookup(hostname, { all: true }),
}) {}

export interface Network {
  /** For hosts that the operator named. */
  readonly trusted: Outbound;
  /**
   * For all other hosts. It checks the address that it actually connects to, which defeats DNS
   * rebinding. It uses no proxy, because a proxy would resolve the name again.
   */
  readonly publicOnly: Outbound;
}

/** Tool calls have timeouts of their own, and a notification stream may be idle for ever. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

export const makeNetwork: Effect.Effect<Network, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const connect = guardedConnector(yield* Resolver, isPublicAddress);
    const guarded = yield* scopedDispatcher(() => new Agent({ ...NO_TIMEOUTS, connect }));
    return { trusted: yield* makeOutbound(NO_TIMEOUTS), publicOnly: () => guarded };
  },
);

export type Fetch = (url: string | URL, init?: RequestInit) => Promise<Response>;

/** How a connection reaches its server. */
export interface ServerAccess {
  /** If it rejects with an `McpError`, the caller gets that error. */
  readonly fetch: Fetch;
  /** The tokens that `fetch` has sent lately, which the server might echo. */
  readonly tokens?: () => ReadonlyArray<string>;
}

type AccessFor = (
  binding: Binding,
  endpoint: HttpEndpoint,
) => Effect.Effect<ServerAccess, McpError, Scope.Scope>;

export const makeAccess: Effect.Effect<AccessFor, never, Config | Scope.Scope> = Effect.map(
  makeNetwork,
  (network) => (_, { trusted }) =>
    Effect.succeed({ fetch: fetchThrough(trusted ? network.trusted : network.publicOnly) }),
);

/**
 * A `fetch` that uses our dispatchers and follows no redirect. The SDK follows same-origin
 * redirects by calling it again, so each hop's address is checked and no header leaves the origin.
 */
const fetchThrough = (outbound: Outbound): Fetch => (url, init) =>
  fetch(url, {
    method: init?.method,
    headers: [...new Headers(init?.headers)],
    body: typeof init?.body === "string" ? init.body : undefined,
    signal: init?.signal,
    redirect: "manual",
    dispatcher: outbound(new URL(url)),
  });

const forbidden = (host: string): Error =>
  new McpError({
    reason: "Forbidden",
    message: `The host ${quote(host)} is not at a public address. To allow it, start Sluice ` +
      "with --allow-net HOST[:PORT], or add it to allowNet in the config.",
  });

type AddressFilter = (address: string) => boolean;
type Connector = buildConnector.connector;

/** Resolves a name, and fails if any of its addresses is not allowed. */
export const guardedLookup =
  (resolve: Resolve, isAllowed: AddressFilter): LookupFunction => (hostname, options, callback) => {
    resolve(hostname).then((addresses) => {
      const [first] = addresses;
      const isRefused = !first || !addresses.every(({ address }) => isAllowed(address));
      if (isRefused) callback(forbidden(hostname), []);
      else if (options.all) callback(null, [...addresses]);
      else callback(null, first.address, first.family);
    }, (cause: unknown) => callback(cause instanceof Error ? cause : new Error(String(cause)), []));
  };

/** An undici connector that opens sockets only to allowed addresses. */
export const guardedConnector = (resolve: Resolve, isAllowed: AddressFilter): Connector => {
  const connect = buildConnector({ lookup: guardedLookup(resolve, isAllowed) });
  return (options, callback) => {
    // Node does not call `lookup` for an IP address, so that case is checked here.
    const host = withoutBrackets(options.hostname);
    if (isIP(host) !== 0 && !isAllowed(host)) callback(forbidden(host), null);
    else connect(options, callback);
  };
};
