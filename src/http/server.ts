import { createServer, type RequestListener } from "node:http";
import { isIPv6 } from "node:net";
import { HttpMiddleware, HttpServerRequest } from "@effect/platform";
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer";
import { Effect, Record, RuntimeFlags, RuntimeFlagsPatch, type Scope } from "effect";
import { checkHost } from "../domain/config/decode.ts";
import { ConfigError, RequestError } from "../domain/errors.ts";
import { isLoopback } from "../domain/hosts.ts";
import { quote } from "../domain/text.ts";
import { Gateway, type GatewayServices } from "../pipeline/gateway/mod.ts";
import { Config } from "../services/config.ts";
import { withSnapshot } from "../services/snapshots.ts";
import { app, withMiddleware } from "./router.ts";
import { sendDirectly } from "./transport/response_body.ts";
import { serveUpgrades, WebSocketOnlyMessage } from "./transport/websocket/upgrade.ts";

/** Longer than clients and proxies keep a socket, so that they are the ones to close it. */
const KEEP_ALIVE_MILLIS = 75_000;

/** Node's own limit of 5 minutes would cut off an upload that is slow but steady. */
const MAX_UPLOAD_MILLIS = 3_600_000;

/** Serves the gateway on its configured address until the scope closes. Returns its URL. */
export const serveHttp: Effect.Effect<string, ConfigError, GatewayServices | Scope.Scope> = Effect
  .gen(function* () {
    const { host, port } = yield* Effect.flatMap(Config, checkHost);
    const guarded = isLoopback(host) ? appOnLoopback : app;
    const untraced = Effect.locally(HttpMiddleware.currentTracerDisabledWhen, () => true);
    // NodeHttpServer's own server would take over every request that offers any upgrade.
    const handler = yield* NodeHttpServer.makeHandler(
      withSnapshot(Effect.tap(guarded, sendDirectly)),
    ).pipe(
      untraced,
      // Nothing reads Effect's fiber metrics, and they slow down every fork.
      Effect.withRuntimeFlagsPatch(RuntimeFlagsPatch.disable(RuntimeFlags.RuntimeMetrics)),
    );
    const { server, url } = yield* bind(handler, host, port);
    yield* untraced(serveUpgrades(server, withSnapshot(guarded)));
    // This runs before the sockets close, so that each open stream gets its final event.
    const gateway = yield* Gateway;
    yield* Effect.addFinalizer(() => gateway.shutdown);
    return url;
  });

/** Serves a plain Node handler until the scope closes. Returns its URL. */
export const listen = (
  handler: RequestListener,
  host: string,
  port: number,
): Effect.Effect<string, ConfigError, Scope.Scope> =>
  Effect.map(bind(handler, host, port), ({ url }) => url);

const bind = Effect.fnUntraced(function* (handler: RequestListener, host: string, port: number) {
  const options = {
    keepAliveTimeout: KEEP_ALIVE_MILLIS,
    requestTimeout: MAX_UPLOAD_MILLIS,
    IncomingMessage: WebSocketOnlyMessage,
  };
  const server = createServer(options, handler);
  const open = Effect.async<void, ConfigError>((resume) => {
    server.on("error", (cause: NodeJS.ErrnoException) => {
      const reason = cause.code === "EADDRINUSE" ? "the port is in use" : cause.message;
      const message = `Cannot listen on ${host}:${port}: ${reason}. Check --host and --port.`;
      resume(new ConfigError({ message }));
    });
    server.listen({ host, port }, () => resume(Effect.void));
  });
  const close = Effect.async((resume) => {
    server.close(() => resume(Effect.void));
    server.closeAllConnections();
  });
  yield* Effect.acquireRelease(open, () => close);

  const address = server.address();
  const bound = typeof address === "object" && address !== null ? address.port : port;
  return { server, url: `http://${isIPv6(host) ? `[${host}]` : host}:${bound}` };
});

const appOnLoopback = Effect.flatMap(
  Config,
  ({ apiKeys, publicUrl }) =>
    Record.isEmptyReadonlyRecord(apiKeys) ? appForLocalHosts(publicUrl) : app,
);

/** Stops DNS rebinding: a site can point its name at 127.0.0.1, and so pass the `Origin` check. */
const appForLocalHosts = (publicUrl: string | undefined) =>
  Effect.flatMap(HttpServerRequest.HttpServerRequest, ({ headers: { host = "localhost" } }) => {
    const name = URL.parse(`http://${host}`)?.hostname ?? "";
    if (isLoopback(name) || name === URL.parse(publicUrl ?? "")?.hostname) return app;
    const message = `Requests for the Host ${quote(host)} are refused. Set apiKeys, or ` +
      "set publicUrl if Sluice is behind a proxy.";
    return withMiddleware(new RequestError({ status: 403, code: "host_not_allowed", message }));
  });
