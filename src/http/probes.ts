// The routes that an operator's tools call.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Metric } from "effect";
import { UnavailableError } from "../domain/errors.ts";
import { Gateway } from "../pipeline/gateway/mod.ts";
import { InFlight } from "../services/admission/in_flight.ts";
import { Store } from "../services/store/store.ts";
import { metrics, prometheusText } from "../services/telemetry/metrics.ts";
import { authenticate } from "./transport/auth.ts";

const PING_WAIT = "2 seconds";

const OK = HttpServerResponse.unsafeJson({ status: "ok" });

const ready = Effect.gen(function* () {
  yield* (yield* Gateway).accepting;
  yield* (yield* Store).ping.pipe(
    // A driver may be unable to give a query up, and the answer must not wait for that.
    Effect.disconnect,
    Effect.timeout(PING_WAIT),
    // The cause may name the database, and this route takes no key.
    Effect.tapError(({ message }) => Effect.logWarning(`The store is not ready. ${message}`)),
    Effect.mapError(() =>
      new UnavailableError({ code: "store_unavailable", message: "The store does not answer." })
    ),
  );
  return OK;
});

const scrape = Effect.gen(function* () {
  yield* authenticate;
  yield* Metric.set(metrics.inFlight, (yield* InFlight).used());
  return HttpServerResponse.text(yield* prometheusText, {
    contentType: "text/plain; version=0.0.4; charset=utf-8",
  });
});

export const probeRoutes = HttpRouter.empty.pipe(
  HttpRouter.get("/healthz", OK),
  HttpRouter.get("/readyz", ready),
  HttpRouter.get("/metrics", scrape),
);
