// Turns an HTTP request into a WebSocket connection, on Node's server or on any other.
import { IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { HttpServerRequest } from "@effect/platform";
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer";
import { Effect, Fiber, FiberSet, Option, type Scope } from "effect";
import { RequestError } from "../../../domain/errors.ts";
import type { Handler } from "../observe.ts";
import type { RequestServices } from "../request_body.ts";
import { type FormatError, platformConnection, type WebSocketConnection } from "./connection.ts";

/** Completes the handshake. Gives `None` if the server that Sluice runs in cannot upgrade. */
export const acceptWebSocket = Effect.fnUntraced(function* (
  formatError: FormatError,
): Effect.fn.Return<Option.Option<WebSocketConnection>, RequestError, RequestServices> {
  const request = yield* HttpServerRequest.HttpServerRequest;
  if (isNodeUpgrade(request.source)) {
    // `ws` is loaded on first use.
    const { nodeConnection } = yield* Effect.promise(() => import("./node_connection.ts"));
    return Option.some(yield* nodeConnection(request.source, formatError));
  }
  const socket = yield* Effect.option(request.upgrade);
  return yield* Effect.transposeMapOption(socket, platformConnection);
});

/** Node leaves `upgrade` set only on a request whose socket it has handed over. */
const isNodeUpgrade = (source: unknown): source is IncomingMessage =>
  source instanceof IncomingMessage && "upgrade" in source && source.upgrade === true;

/** How long a peer has to close its side of the socket after Sluice has closed its own. */
const LINGER_MILLIS = 2000;

/**
 * Once a server listens for upgrades, Node gives it every request whose `upgrade` flag is set, and
 * so loses the body of a POST that merely offers HTTP/2. Node 20 has no `shouldUpgradeCallback`.
 */
export class WebSocketOnlyMessage extends IncomingMessage {
  /** Not a field, since Node's constructor sets `upgrade` before a subclass's fields exist. */
  declare private offersUpgrade: boolean;

  set upgrade(offered: boolean) {
    this.offersUpgrade = offered;
  }

  get upgrade(): boolean {
    return this.offersUpgrade && this.method === "GET" &&
      this.headers.upgrade?.toLowerCase() === "websocket";
  }
}

/**
 * Hands a Node server's upgrade requests to `app`. Closing the scope closes their sockets, which
 * the server itself no longer tracks.
 */
export const serveUpgrades = <R>(
  server: Server,
  app: Handler<R>,
): Effect.Effect<void, never, R | Scope.Scope> =>
  Effect.gen(function* () {
    const sessions = yield* FiberSet.make();
    const handle = yield* NodeHttpServer.makeHandler(
      Effect.flatMap(FiberSet.run(sessions, app), Fiber.join),
    );
    const onUpgrade = (request: IncomingMessage, socket: Socket, head: Buffer) => {
      // Node removes its own listeners and timeouts from an upgraded socket.
      socket.on("error", () => socket.destroy());
      socket.once("finish", () => {
        socket.resume();
        setTimeout(() => socket.destroy(), LINGER_MILLIS).unref();
      });
      socket.unshift(head);
      // This response can refuse the upgrade. After a session, its socket is already closed.
      const response = new ServerResponse(request);
      response.shouldKeepAlive = false;
      response.assignSocket(socket);
      handle(request, response.on("finish", () => socket.end()));
    };
    server.on("upgrade", onUpgrade);
    yield* Effect.addFinalizer(() => Effect.sync(() => server.off("upgrade", onUpgrade)));
  });
