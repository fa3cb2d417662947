// Gives each HTTP connection its `fetch`, and keeps URLs that the operator did not name away from
// private addresses.
import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { Context, Effect, Option, type Scope } from "effect";
import { Agent, buildConnector } from "undici";
import { DEFAULT_TENANT } from "../../../domain/caller.ts";
import { hasManyTenants } from "../../../domain/config/tenants.ts";
import { isPublicAddress, withoutBrackets } from "../../../domain/hosts.ts";
import { quote } from "../../../domain/text.ts";
import type { Binding, HttpEndpoint } from "../../../domain/tools/mcp_server.ts";
import { type Config, latestConfig } from "../../config.ts";
import { makeOutbound, scopedDispatcher } from "../../outbound.ts";
import { CredentialStore, makeCredentials } from "../../store/credential_store.ts";
import { McpError } from "./connection.ts";
import { fetchThrough, type Network, type ServerAccess } from "./fetch.ts";

type Resolve = (hostname: string) => Promise<ReadonlyArray<{ address: string; family: number }>>;

/** Resolves the host names that come from requests. Tests replace it. */
export class Resolver extends Context.Reference<Resolver>()("sluice/Resolver", {
  defaultValue: (): Resolve => (hostname) => lookup(hostname, { all: true }),
}) {}

/** Tool calls have timeouts of their own, and a notification stream may be idle for ever. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

export const makeNetwork: Effect.Effect<Network, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const connect = guardedConnector(yield* Resolver, isPublicAddress);
    const guarded = yield* scopedDispatcher(() => new Agent({ ...NO_TIMEOUTS, connect }));
    const trusted = fetchThrough(yield* makeOutbound(NO_TIMEOUTS));
    return { trusted, publicOnly: fetchThrough(() => guarded) };
  },
);

type AccessFor = (
  binding: Binding,
  endpoint: HttpEndpoint,
) => Effect.Effect<ServerAccess, McpError, Scope.Scope>;

export const makeAccess: Effect.Effect<AccessFor, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const latest = yield* latestConfig;
    const network = yield* makeNetwork;
    const inMemory = yield* makeCredentials();
    return Effect.fnUntraced(function* ({ tenant }, endpoint) {
      const { oauth, trusted } = endpoint;
      if (oauth === undefined) return { fetch: trusted ? network.trusted : network.publicOnly };
      const { withOAuth } = yield* Effect.promise(() => import("./oauth/access.ts"));
      // It comes from the caller, because an application may replace the store after this is built.
      const stored = yield* Effect.serviceOption(CredentialStore);
      const credentials = Option.getOrElse(stored, () => inMemory);
      return yield* withOAuth(
        { endpoint, oauth, network, credentials, allowNet: () => latest().allowNet },
        { tenant, isOnlyTenant: tenant === DEFAULT_TENANT && !hasManyTenants(latest()) },
      );
    });
  },
);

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
