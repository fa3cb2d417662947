import { type HttpApp, HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Context, Effect } from "effect";
import { type GatewayError, notFound } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import { Gateway, type GatewayServices } from "../pipeline/gateway/mod.ts";
import type { Config } from "../services/config.ts";
import { RequestSnapshot } from "../services/snapshots.ts";
import { chatApi } from "./apis/chat/routes.ts";
import { embeddingsApi } from "./apis/embeddings/routes.ts";
import { openAiErrors } from "./apis/errors.ts";
import { filesApi } from "./apis/files/routes.ts";
import { anthropicErrors, isAnthropicRequest } from "./apis/messages/errors.ts";
import { messagesApi } from "./apis/messages/routes.ts";
import { modelsApi } from "./apis/models.ts";
import { responsesApi } from "./apis/responses/routes.ts";
import { usageApi } from "./apis/usage.ts";
import { consoleRoutes } from "./console/routes.ts";
import { getMedia } from "./media.ts";
import { probeRoutes } from "./probes.ts";
import { chargeToCaller, corsHeaders, preflight } from "./transport/auth.ts";
import { respondToErrors } from "./transport/errors.ts";
import { type Handler, observeRequest, RequestId } from "./transport/observe.ts";
import { withWriteDeadline } from "./transport/response_body.ts";

/**
 * What every route gets: its tenant's share of memory, a deadline for writes, errors in the
 * caller's shape, CORS headers, a request id and a log line.
 */
export const withMiddleware = <R>(handler: HttpApp.Default<GatewayError, R>): Handler<R | Config> =>
  observeRequest(Effect.gen(function* () {
    const request = yield* HttpServerRequest.HttpServerRequest;
    const requestId = yield* RequestId;
    const isAnthropic = isAnthropicRequest(request);
    const response = yield* respondToErrors(
      chargeToCaller(withWriteDeadline(handler)),
      isAnthropic ? anthropicErrors(requestId) : openAiErrors,
    );
    // A web handler closes a request's scope when its stream ends, and never reads one for HEAD.
    const sent = request.method === "HEAD" && response.body._tag === "Stream"
      ? HttpServerResponse.empty({ status: response.status, headers: response.headers })
      : response;
    return HttpServerResponse.setHeaders(sent, {
      ...yield* corsHeaders,
      ...isAnthropic && { "request-id": requestId },
    });
  }));

/** An application's context may hold another `Store`, say, than the one that the gateway writes. */
const withGatewayServices = <A, E, R>(handler: Effect.Effect<A, E, R>) =>
  Effect.flatMap(Effect.context<Gateway>(), (context) =>
    Effect.provide(
      handler,
      Context.merge(
        Context.get(context, Gateway).services,
        Context.get(context, RequestSnapshot).services,
      ),
    ));

/**
 * Sluice's routes, to serve as they are or to mount among an application's own.
 *
 * @example
 * ```ts
 * const server = HttpServer.serve(router).pipe(Layer.provide(Gateway.layer({})));
 * ```
 */
export const router: HttpRouter.HttpRouter<never, GatewayServices> = HttpRouter.empty.pipe(
  HttpRouter.concat(responsesApi),
  HttpRouter.concat(messagesApi),
  HttpRouter.concat(modelsApi),
  HttpRouter.concat(chatApi),
  HttpRouter.concat(filesApi),
  HttpRouter.concat(embeddingsApi),
  HttpRouter.concat(usageApi),
  HttpRouter.get("/v1/media/:id", getMedia),
  HttpRouter.options("/v1/*", preflight),
  HttpRouter.concat(probeRoutes),
  HttpRouter.concat(consoleRoutes),
  HttpRouter.use((handler) => withMiddleware(withGatewayServices(handler))),
);

/** The router on its own, where a path that it does not know gets an error in the caller's shape. */
export const app: Handler<GatewayServices> = Effect.catchTag(
  router,
  "RouteNotFound",
  ({ request: { method, url } }) =>
    withMiddleware(notFound(
      `There is no route ${method} ${quote(url.replace(/\?.*/s, ""))}. ` +
        "Sluice serves POST /v1/responses, /v1/chat/completions and /v1/messages.",
    )),
);
