import { unescape } from "node:querystring";
import { Effect, Redacted, type Scope } from "effect";
import { Agent, type Dispatcher, Pool, ProxyAgent } from "undici";
import { bypassing } from "../domain/hosts.ts";
import { Config } from "./config.ts";

/** The way to a host that the operator named: directly, or through the configured proxy. */
export type Outbound = (url: URL) => Dispatcher;

interface Timeouts {
  readonly headersTimeout: number;
  readonly bodyTimeout: number;
}

/** A dispatcher whose sockets close with the scope. */
export const scopedDispatcher = (
  make: () => Dispatcher,
): Effect.Effect<Dispatcher, never, Scope.Scope> =>
  Effect.acquireRelease(Effect.sync(make), (made) => Effect.promise(() => made.destroy()));

export const makeOutbound = (
  timeouts: Timeouts,
): Effect.Effect<Outbound, never, Config | Scope.Scope> =>
  Effect.gen(function* () {
    const { proxy } = yield* Config;
    const direct = yield* scopedDispatcher(() => new Agent(timeouts));
    const through = (address: Redacted.Redacted | undefined) =>
      address === undefined
        ? Effect.succeed(direct)
        : scopedDispatcher(() => proxyAgent(new URL(Redacted.value(address)), timeouts));
    const http = yield* through(proxy.http);
    const https = yield* through(proxy.https);
    const isDirect = bypassing(proxy.bypass);
    return (url) => {
      const proxied = url.protocol === "https:" ? https : http;
      return proxied === direct || isDirect(url) ? direct : proxied;
    };
  });

const proxyAgent = ({ origin, username, password }: URL, timeouts: Timeouts) =>
  new ProxyAgent({
    uri: origin,
    // Left to read the URL, undici ignores a name with no password, and throws on a bare "%".
    token: username === ""
      ? undefined
      : `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString("base64")}`,
    // Proxies commonly tunnel to port 443 only, so plain HTTP is forwarded.
    proxyTunnel: false,
    // A forwarding pool gets no options but these.
    factory: (target, options: Pool.Options) => new Pool(target, { ...options, ...timeouts }),
  });
