// Lets a node:http server hand its WebSocket upgrades, and no others, to an app.
import { IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { HttpApp, HttpServerRequest } from "@effect/platform";
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer";
import { Effect, Fiber, FiberSet, type Scope } from "effect";

/** How long a peer has to hang up, once all has been said. */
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

/** Closing the scope closes the sockets, which the server itself no longer knows of. */
export const serveUpgrades = <R>(
  server: Server,
  app: HttpApp.Default<never, R>,
): Effect.Effect<
  void,
  never,
  Scope.Scope | Exclude<R, HttpServerRequest.HttpServerRequest | Scope.Scope>
> =>
  Effect.gen(function* () {
    const sessions = yield* FiberSet.make();
    const handle = yield* NodeHttpServer.makeHandler(
      Effect.flatMap(FiberSet.run(sessions, app), Fiber.join),
    );
    const onUpgrade = (request: IncomingMessage, socket: Socket, head: Buffer) => {
      // Node has taken its own listeners and timeouts away.
      socket.on("error", () => socket.destroy());
      socket.once("finish", () => {
        socket.resume();
        setTimeout(() => socket.destroy(), LINGER_MILLIS).unref();
      });
      socket.unshift(head);
      // This carries a refusal. After a session, the socket has gone and it writes nothing.
      const response = new ServerResponse(request);
      response.shouldKeepAlive = false;
      response.assignSocket(socket);
      handle(request, response.on("finish", () => socket.end()));
    };
    server.on("upgrade", onUpgrade);
    yield* Effect.addFinalizer(() => Effect.sync(() => server.off("upgrade", onUpgrade)));
  });
