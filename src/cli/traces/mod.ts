import { Effect, Layer, Logger, type Scope } from "effect";
import type { ConfigError } from "../../domain/errors.ts";
import type { Environment } from "../config/variables.ts";
import { traceSettings } from "./settings.ts";

/** Exports traces until the scope closes, if the variables ask for it. Only then is it loaded. */
export const exportTraces = (env: Environment): Effect.Effect<void, ConfigError, Scope.Scope> =>
  Effect.gen(function* () {
    const settings = yield* traceSettings(env);
    if (settings === undefined) return;
    const { otlpTracer } = yield* Effect.promise(() => import("./exporter.ts"));
    yield* Effect.withTracerScoped(yield* otlpTracer(settings));
    // It would copy each log entry into a span, a crashed server's last output among them.
    yield* Layer.build(Logger.remove(Logger.tracerLogger));
  });
