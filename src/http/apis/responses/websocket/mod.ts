import { IncomingMessage } from "node:http";
import { HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import { type GatewayError, RequestError } from "../../../../domain/errors.ts";
import { Gateway, type GatewayServices } from "../../../../pipeline/gateway/mod.ts";
import { authenticate } from "../../../transport/auth.ts";
import { platformLink } from "../../../transport/websocket/connection.ts";
import { runSession } from "./session.ts";

const NOT_AN_UPGRADE = new RequestError({
  status: 405,
  code: "method_not_allowed",
  message: "Use POST to create a response, or open a WebSocket.",
});

/** 426 makes Codex fall back to HTTP at once, where 404 costs it seven attempts. */
const CANNOT_UPGRADE = new RequestError({
  status: 426,
  code: "websocket_not_supported",
  message: "The server that Sluice runs in cannot open a WebSocket. Use POST /v1/responses.",
});

const loadNodeLink = Effect.promise(() =>
  import("../../../transport/websocket/node_connection.ts")
);

/** Node leaves this flag set only on a request whose socket it has given up. */
const isHandedOver = (source: unknown): source is IncomingMessage =>
  source instanceof IncomingMessage && "upgrade" in source && source.upgrade === true;

/** Upgrades the request, and serves responses on the socket for as long as that is open. */
export const serveWebSocket: Effect.Effect<
  HttpServerResponse.HttpServerResponse,
  GatewayError,
  GatewayServices | HttpServerRequest.HttpServerRequest
> = Effect.gen(function* () {
  const request = yield* HttpServerRequest.HttpServerRequest;
  if (request.headers.upgrade?.toLowerCase() !== "websocket") return yield* NOT_AN_UPGRADE;
  const caller = yield* authenticate;
  yield* (yield* Gateway).accepting;
  const { source } = request;
  const link = yield* isHandedOver(source)
    ? Effect.flatMap(loadNodeLink, ({ nodeLink }) => nodeLink(source))
    : Effect.flatMap(Effect.mapError(request.upgrade, () => CANNOT_UPGRADE), platformLink);
  yield* runSession(link, caller);
  return HttpServerResponse.empty({ status: 101 });
}).pipe(Effect.scoped);
