// Turns the failures of a route into HTTP responses.
import { type HttpApp, HttpServerResponse } from "@effect/platform";
import { Cause, Effect } from "effect";
import { codeOf, type GatewayError, InternalError, toHttpError } from "../../domain/errors.ts";
import type { HeaderMap } from "../../domain/headers.ts";
import { addToRequestLog } from "../../services/telemetry/logging.ts";

/** How an API words an HTTP error. The status is the same in all of them. */
export type ErrorFormat = (
  error: GatewayError,
) => { readonly body: unknown; readonly headers?: HeaderMap };

const MAX_RETRY_WAIT_SECONDS = 60;

const errorResponse = (cause: GatewayError, format: ErrorFormat) => {
  const { status, error, retryAfter } = toHttpError(cause);
  const { body, headers } = format(cause);
  return HttpServerResponse.unsafeJson(body, {
    status,
    headers: {
      ...headers,
      ...(retryAfter !== undefined && { "retry-after": retryAfter }),
      // The SDKs of OpenAI and Anthropic would sleep for all that time, and show nothing.
      ...(cause._tag === "RequestError" && Number(retryAfter) > MAX_RETRY_WAIT_SECONDS &&
        { "x-should-retry": "false" }),
      ...(status === 401 && { "www-authenticate": "Bearer" }),
      // The rest of a stalled body may never come, so the connection cannot be used again.
      ...(error.code === "request_timeout" && { connection: "close" }),
      // The retry then takes a new connection, which a balancer can give to another process.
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
  format: ErrorFormat,
): HttpApp.Default<never, R> =>
  route.pipe(
    Effect.catchAllDefect(reportDefect("A route crashed.")),
    Effect.catchAll((error) =>
      Effect.as(addToRequestLog({ error: codeOf(error) }), errorResponse(error, format))
    ),
  );
