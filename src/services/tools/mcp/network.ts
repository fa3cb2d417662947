import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { Context, Effect, type Scope } from "effect";
import { Agent, buildConnector } from "undici";
import { isPublicAddress, withoutBrackets } from "../../../domain/hosts.ts";
import { quote } from "../../../domain/text.ts";
import type { Config } from "../../config.ts";
import { makeOutbound, type Outbound, scopedDispatcher } from "../../outbound.ts";
import { McpError } from "./connection.ts";

type Resolve = (hostname: string) => Promise<ReadonlyArray<{ address: string; family: number }>>;

/** Finds the addresses of a host that a request named. */
export class Resolver extends Context.Reference<Resolver>()("sluice/Resolver", {
  defaultValue: (): Resolve => (hostname) => lookup(hostname, { all: true }),
}) {}

export interface Network {
  /** For hosts that the operator named. */
  readonly trusted: Outbound;
  /**
   * For all others. It judges the very address that it connects to, so DNS cannot switch it. It
   * uses no proxy, which would look the name up again for itself.
   */
  readonly publicOnly: Outbound;
}

/** Tool calls have timeouts of their own, and a notification stream may be silent for ever. */
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };

export const makeNetwork: Effect.Effect<Network, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const connect = guardedConnector(yield* Resolver, isPublicAddress);
    const guarded = yield* scopedDispatcher(() => new Agent({ ...NO_TIMEOUTS, connect }));
    return { trusted: yield* makeOutbound(NO_TIMEOUTS), publicOnly: () => guarded };
  },
);

const forbidden = (host: string): Error =>
  new McpError({
    reason: "Forbidden",
    message: `The host ${quote(host)} is not at a public address. To allow it, start Sluice ` +
      "with --allow-net HOST[:PORT], or add it to allowNet in the config.",
  });

type Judge = (address: string) => boolean;

/** Looks a name up, and refuses it if any of its addresses is not allowed. */
export const guardedLookup =
  (resolve: Resolve, allows: Judge): LookupFunction => (hostname, options, done) => {
    resolve(hostname).then((found) => {
      const [first] = found;
      if (!first || !found.every(({ address }) => allows(address))) done(forbidden(hostname), []);
      else if (options.all) done(null, [...found]);
      else done(null, first.address, first.family);
    }, (cause: unknown) => done(cause instanceof Error ? cause : new Error(String(cause)), []));
  };

export const guardedConnector = (resolve: Resolve, allows: Judge): buildConnector.connector => {
  const connect = buildConnector({ lookup: guardedLookup(resolve, allows) });
  return (options, done) => {
    // A literal address is never looked up.
    const host = withoutBrackets(options.hostname);
    if (isIP(host) !== 0 && !allows(host)) done(forbidden(host), null);
    else connect(options, done);
  };
};
