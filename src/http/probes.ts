// Liveness, readiness and Prometheus metrics.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Metric } from "effect";
import { UnavailableError } from "../domain/errors.ts";
import { Gateway } from "../pipeline/gateway/mod.ts";
import { InFlight } from "../services/admission/in_flight.ts";
import { UnwritableStoreError } from "../services/store/sql/ping.ts";
import { Store } from "../services/store/store.ts";
import { metrics, prometheusText } from "../services/telemetry/metrics.ts";
import { authenticate } from "./transport/auth.ts";

const PING_TIMEOUT = "2 seconds";

const OK = HttpServerResponse.unsafeJson({ status: "ok" });

const getReadiness = Effect.gen(function* () {
  yield* (yield* Gateway).accepting;
  yield* (yield* Store).ping.pipe(
    // A driver may be unable to cancel a query, and the timeout must not wait for it.
    Effect.disconnect,
    Effect.timeout(PING_TIMEOUT),
    Effect.tapError(({ message }) => Effect.logWarning(`The store is not ready. ${message}`)),
    Effect.mapError((error) =>
      new UnavailableError({
        code: "store_unavailable",
        // Any other cause may name the database, and this route takes no key.
        message: error instanceof UnwritableStoreError
          ? `The store cannot be written: ${error.reason}.`
          : "The store does not answer.",
      })
    ),
  );
  return OK;
});

const getMetrics = Effect.gen(function* () {
  yield* authenticate;
  yield* Metric.set(metrics.inFlight, (yield* InFlight).used());
  return HttpServerResponse.text(yield* prometheusText, {
    contentType: "text/plain; version=0.0.4; charset=utf-8",
  });
});

export const probeRoutes = HttpRouter.empty.pipe(
  HttpRouter.get("/healthz", OK),
  HttpRouter.get("/readyz", getReadiness),
  HttpRouter.get("/metrics", getMetrics),
);
