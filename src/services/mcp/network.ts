import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { Context, Effect, type Scope } from "effect";
import ipaddr from "ipaddr.js";
import { Agent, buildConnector, type Dispatcher } from "undici";
import { quote } from "../../domain/text.ts";
import { McpError } from "./mcp_error.ts";

type Resolve = (hostname: string) => Promise<ReadonlyArray<{ address: string; family: number }>>;

/** Finds the addresses of a host that a request named. */
export class Resolver extends Context.Reference<Resolver>()("sluice/Resolver", {
  defaultValue: (): Resolve => (hostname) => lookup(hostname, { all: true }),
}) {}

export interface Network {
  /** For hosts that the operator named. */
  readonly trusted: Dispatcher;
  /** For all others. It judges the very address that it connects to, so DNS cannot switch it. */
  readonly publicOnly: Dispatcher;
}

/** Tool calls have timeouts of their own, and a notification stream may be silent for ever. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

export const makeNetwork: Effect.Effect<Network, never, Scope.Scope> = Effect.gen(function* () {
  const resolve = yield* Resolver;
  const agent = (options: Agent.Options) =>
    Effect.acquireRelease(
      Effect.sync(() => new Agent({ ...NO_TIMEOUTS, ...options })),
      (made) => Effect.promise(() => made.destroy()),
    );
  return {
    trusted: yield* agent({}),
    publicOnly: yield* agent({ connect: publicConnector(resolve) }),
  };
});

export const isPublicAddress = (address: string): boolean => {
  const parsed = ipaddr.process(address);
  // IPv6 outside 2000::/3 is not global, and some of it embeds an IPv4 address.
  return parsed.range() === "unicast" &&
    (parsed.kind() === "ipv4" || parsed.match(ipaddr.parseCIDR("2000::/3")));
};

const forbidden = (host: string): Error =>
  new McpError({
    reason: "Forbidden",
    message: `The host ${quote(host)} is not at a public address. To allow it, start Sluice ` +
      "with --allow-net HOST[:PORT], or add it to allowNet in the config.",
  });

const publicConnector = (resolve: Resolve): buildConnector.connector => {
  const checkedLookup: LookupFunction = (hostname, options, done) => {
    resolve(hostname).then((found) => {
      const [first] = found;
      if (!first || !found.every(({ address }) => isPublicAddress(address))) {
        done(forbidden(hostname), []);
      } else if (options.all) done(null, [...found]);
      else done(null, first.address, first.family);
    }, (cause: unknown) => done(cause instanceof Error ? cause : new Error(String(cause)), []));
  };
  const connect = buildConnector({ lookup: checkedLookup });
  return (options, done) => {
    // A literal address is never looked up.
    const host = options.hostname.replace(/^\[|\]$/g, "");
    if (isIP(host) !== 0 && !isPublicAddress(host)) done(forbidden(host), null);
    else connect(options, done);
  };
};
