import * as OtlpSerialization from "@effect/opentelemetry/OtlpSerialization";
import * as OtlpTracer from "@effect/opentelemetry/OtlpTracer";
import { FetchHttpClient, HttpClient, HttpClientError } from "@effect/platform";
import { ConfigProvider, Effect, Layer, Option, Redacted, type Scope, Tracer } from "effect";
import { describeCause } from "../../domain/text.ts";
import { isOwnSpan } from "../../services/telemetry/spans.ts";
import { VERSION } from "../../services/version.ts";
import type { TraceSettings } from "./settings.ts";

/** A collector that hangs would otherwise be sent batch after batch, and all would be held. */
const EXPORT_WAIT = "10 seconds";

/** A tracer that sends Sluice's spans in batches, and the last of them when the scope closes. */
export const otlpTracer = (
  { url, json, headers, resource, serviceName }: TraceSettings,
): Effect.Effect<Tracer.Tracer, never, Scope.Scope> =>
  Effect.gen(function* () {
    const silent = yield* Effect.tracer;
    const exporting = yield* OtlpTracer.make({
      url,
      headers: Redacted.value(headers),
      resource: { serviceName, serviceVersion: VERSION, attributes: resource },
    }).pipe(
      Effect.provide([
        json ? OtlpSerialization.layerJson : OtlpSerialization.layerProtobuf,
        client,
      ]),
      // The variables have been read, and it would add the service's name a second time.
      Effect.withConfigProvider(ConfigProvider.fromMap(new Map())),
    );
    return Tracer.make({
      // Libraries make spans too, such as one for each query, and nothing vouches for their text.
      span: (name, parent, context, ...rest) =>
        (isOwnSpan(context) && isSampled(parent) ? exporting : silent)
          .span(name, parent, context, ...rest),
      context: (run) => run(),
    });
  });

/** The caller decides. Neither tracer passes its decision down by itself. */
const isSampled = (parent: Option.Option<Tracer.AnySpan>): boolean =>
  Option.isNone(parent) ||
  (parent.value._tag === "Span" ? isSampled(parent.value.parent) : parent.value.sampled);

/** The exporter itself says nothing of a failure above the debug level. */
const warn = (error: HttpClientError.HttpClientError) => {
  const why = error._tag === "ResponseError"
    ? `HTTP ${error.response.status}`
    : describeCause(error);
  return Effect.logWarning(`The collector did not take a batch of traces: ${why}.`);
};

const client = Layer.effect(
  HttpClient.HttpClient,
  Effect.map(
    HttpClient.HttpClient,
    (plain) =>
      HttpClient.transform(
        HttpClient.filterStatusOk(plain),
        (exchange, request) =>
          Effect.timeoutFail(exchange, {
            duration: EXPORT_WAIT,
            onTimeout: () =>
              new HttpClientError.RequestError({
                request,
                reason: "Transport",
                cause: new Error(`no answer in ${EXPORT_WAIT}`),
              }),
          }).pipe(Effect.tapError(warn)),
      ),
  ),
).pipe(Layer.provide(FetchHttpClient.layer));
