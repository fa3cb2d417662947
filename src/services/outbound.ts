import { unescape } from "node:querystring";
import { Effect, Redacted, type Scope } from "effect";
import { Agent, type Dispatcher, Pool, ProxyAgent } from "undici";
import { parseProxyBypass } from "../domain/hosts.ts";
import { Config } from "./config.ts";

/** Chooses the dispatcher for a URL: a direct one, or one that goes through a proxy. */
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

/** Makes the dispatchers for hosts that the operator named. They use the configured proxies. */
export const makeOutbound = Effect.fnUntraced(
  function* (timeouts: Timeouts): Effect.fn.Return<Outbound, never, Config | Scope.Scope> {
    const { proxy } = yield* Config;
    const direct = yield* scopedDispatcher(() => new Agent(timeouts));
    const dispatcherFor = (address: Redacted.Redacted | undefined) =>
      address === undefined
        ? Effect.succeed(direct)
        : scopedDispatcher(() => proxyAgent(new URL(Redacted.value(address)), timeouts));
    const http = yield* dispatcherFor(proxy.http);
    const https = yield* dispatcherFor(proxy.https);
    const isDirect = parseProxyBypass(proxy.bypass);
    return (url) => {
      const proxied = url.protocol === "https:" ? https : http;
      return proxied === direct || isDirect(url) ? direct : proxied;
    };
  },
);

const proxyAgent = ({ origin, username, password }: URL, timeouts: Timeouts) =>
  new ProxyAgent({
    uri: origin,
    // Given a URL with credentials, undici ignores a name with no password and throws on a bare "%".
    token: username === ""
      ? undefined
      : `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString("base64")}`,
    // Proxies commonly tunnel to port 443 only, so plain HTTP is forwarded.
    proxyTunnel: false,
    // ProxyAgent does not pass its own timeouts on to a pool that forwards.
    factory: (target, options: Pool.Options) => new Pool(target, { ...options, ...timeouts }),
  });
