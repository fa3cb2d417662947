import { type HttpApp, HttpServerResponse } from "@effect/platform";
import { Cause, Effect } from "effect";
import { codeOf, type GatewayError, InternalError, toHttpError } from "../../../domain/errors.ts";
import { addToRequestLog } from "../../../services/telemetry/logging.ts";

/** An error as an HTTP response in OpenAI's shape. */
const errorResponse = (cause: GatewayError): HttpServerResponse.HttpServerResponse => {
  const { status, error, retryAfter } = toHttpError(cause);
  // OpenAI gives no code for an id that it does not know.
  const code = error.code === "not_found" ? null : error.code;
  return HttpServerResponse.unsafeJson({ error: { ...error, code } }, {
    status,
    headers: {
      ...(retryAfter !== undefined && { "retry-after": retryAfter }),
      ...(status === 401 && { "www-authenticate": "Bearer" }),
      // The rest of a stalled body may never come, so the connection cannot be used again.
      ...(error.code === "request_timeout" && { connection: "close" }),
      // The retry then takes a new connection, which a balancer can give to another replica.
      ...(error.code === "shutting_down" && { connection: "close" }),
    },
  });
};

/** Logs a defect and fails with the error that a client may see. */
export const reportDefect =
  (message: string) => (defect: unknown): Effect.Effect<never, InternalError> =>
    Effect.zipRight(Effect.logError(message, Cause.die(defect)), new InternalError());

/** Turns a route's failures and defects into error responses. */
export const respondToErrors = <R>(
  route: HttpApp.Default<GatewayError, R>,
): HttpApp.Default<never, R> =>
  route.pipe(
    Effect.catchAllDefect(reportDefect("A route crashed.")),
    Effect.catchAll((error) =>
      Effect.as(addToRequestLog({ error: codeOf(error) }), errorResponse(error))
    ),
  );
