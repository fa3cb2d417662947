import { HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { Config } from "../services/config.ts";
import { answerErrors } from "./apis/responses/errors.ts";
import { corsHeaders } from "./transport/cors.ts";
import { type Handler, observeRequest } from "./transport/observe.ts";

/** Gives a handler what every route has: errors in OpenAI's shape, CORS, an id and a log line. */
export const asRoute = <R>(
  handler: Effect.Effect<HttpServerResponse.HttpServerResponse, GatewayError, R>,
): Handler<R | Config> =>
  observeRequest(Effect.zipWith(
    Effect.zipWith(answerErrors(handler), HttpServerRequest.HttpServerRequest, withoutUnreadStream),
    corsHeaders,
    (response, headers) => HttpServerResponse.setHeaders(response, headers),
  ));

/** A web handler keeps a request's scope open until its stream ends, and for HEAD never starts it. */
const withoutUnreadStream = (
  response: HttpServerResponse.HttpServerResponse,
  { method }: HttpServerRequest.HttpServerRequest,
) =>
  method === "HEAD" && response.body._tag === "Stream"
    ? HttpServerResponse.empty({ status: response.status, headers: response.headers })
    : response;
