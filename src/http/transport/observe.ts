// Request ids, spans, metrics and the log line that each request gets.
import { randomUUID } from "node:crypto";
import {
  type HttpApp,
  HttpRouter,
  HttpServerRequest,
  HttpServerResponse,
  HttpTraceContext,
} from "@effect/platform";
import { Clock, Context, Effect, identity, LogLevel, Option, type Scope, Tracer } from "effect";
import { isPlainId } from "../../domain/ids.ts";
import { abbreviate } from "../../domain/text.ts";
import { AuditLevel, type LogFields, RequestLog } from "../../services/telemetry/logging.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import { startSpan } from "../../services/telemetry/spans.ts";

/** A route's handler, once its errors have been turned into responses. */
export type Handler<R> = HttpApp.Default<never, R | Scope.Scope>;

/** The id of the HTTP request that is being served. */
export class RequestId extends Context.Reference<RequestId>()("sluice/RequestId", {
  defaultValue: () => "",
}) {}

/** What nginx logs for a client that left before it was answered. */
const CLIENT_LEFT = 499;

/** Monitors call these every few seconds, so they get no span and are logged at debug level. */
const PROBE_ROUTE = /\/(healthz|readyz|metrics)$/;

/**
 * Gives a request an id and a span, and counts and logs it when its scope closes, which for a
 * stream is after the last event.
 */
export const observeRequest: <R>(handler: Handler<R>) => Handler<R> = Effect.fnUntraced(
  function* <R>(handler: Handler<R>) {
    const { method, url, headers } = yield* HttpServerRequest.HttpServerRequest;
    const matched = Option.getOrUndefined(yield* Effect.serviceOption(HttpRouter.RouteContext));
    const route = matched?.route.path;
    const isProbe = PROBE_ROUTE.test(route ?? "");
    // A proxy's id is kept, so that its log and this one can be joined.
    const given = headers["x-request-id"];
    const id = isPlainId(given) ? given : `req_${randomUUID().replaceAll("-", "")}`;
    // A server that Sluice is mounted in may have continued the caller's trace already.
    const current = yield* Effect.serviceOption(Tracer.ParentSpan);
    const parent = Option.getOrUndefined(
      Option.orElse(current, () => HttpTraceContext.w3c(headers)),
    );
    const { span, end } = yield* startSpan(
      route === undefined ? method : `${method} ${route}`,
      { "http.request.method": method, "http.route": route, "sluice.request.id": id },
      { kind: Option.isSome(current) ? "internal" : "server", parent },
    ).pipe(isProbe ? Effect.withTracerEnabled(false) : identity);

    let status = CLIENT_LEFT;
    let fields: LogFields = {};
    yield* Effect.addFinalizer(() => {
      const error = status >= 500 ? String(status) : undefined;
      const seconds = end({ "http.response.status_code": status }, error);
      metrics.httpRequests({ route: route ?? "other", status: String(status) }, 1);
      // A query string may hold a key.
      const path = abbreviate(url.replace(/\?.*/s, ""));
      return Effect.annotateLogs(
        Effect.logWithLevel(isProbe ? LogLevel.Debug : LogLevel.Info, `${method} ${path}`),
        { status, duration_ms: Math.round(seconds * 1000), ...fields, request_id: id },
      );
    });

    const context = Context.make(Tracer.ParentSpan, span).pipe(
      Context.add(RequestId, id),
      Context.add(AuditLevel, LogLevel.Info),
      Context.add(RequestLog, (more) => fields = { ...fields, ...more }),
    );
    const response = yield* Effect.annotateLogs(Effect.provide(handler, context), "request_id", id);
    status = response.status;
    return HttpServerResponse.setHeader(response, "x-request-id", id);
  },
);

/** Logs a request that came as a WebSocket message. The socket itself is logged when it closes. */
export const observeMessage = Effect.fnUntraced(function* <A, E, R>(
  type: string,
  tenant: string,
  handler: Effect.Effect<A, E, R>,
): Effect.fn.Return<A, E, R> {
  const start = yield* Clock.currentTimeMillis;
  let fields: LogFields = { tenant };
  const log = Effect.flatMap(
    Clock.currentTimeMillis,
    (end) => Effect.annotateLogs(Effect.logInfo(type), { duration_ms: end - start, ...fields }),
  );
  return yield* handler.pipe(
    Effect.provideService(RequestLog, (more) => fields = { ...fields, ...more }),
    Effect.ensuring(log),
  );
});
