import * as OtlpSerialization from "@effect/opentelemetry/OtlpSerialization";
import * as OtlpTracer from "@effect/opentelemetry/OtlpTracer";
import { FetchHttpClient, HttpClient, HttpClientError } from "@effect/platform";
import { ConfigProvider, Effect, Layer, Option, Redacted, type Scope, Tracer } from "effect";
import { describeCause } from "../../domain/text.ts";
import { isOwnSpan } from "../../services/telemetry/spans.ts";
import { VERSION } from "../../services/version.ts";
import type { TraceSettings } from "./settings.ts";

/** Without a timeout, batches for a collector that hangs would pile up in memory. */
const EXPORT_TIMEOUT = "10 seconds";

/** A tracer that sends Sluice's spans in batches, and the last of them when the scope closes. */
export const otlpTracer = (
  { url, json, headers, resource, serviceName }: TraceSettings,
): Effect.Effect<Tracer.Tracer, never, Scope.Scope> =>
  Effect.gen(function* () {
    const silent = yield* Effect.tracer;
    const serialization = json ? OtlpSerialization.layerJson : OtlpSerialization.layerProtobuf;
    const exporting = yield* OtlpTracer.make({
      url,
      headers: Redacted.value(headers),
      resource: { serviceName, serviceVersion: VERSION, attributes: resource },
    }).pipe(
      Effect.provide([serialization, client]),
      // The exporter would read the variables again, and add the service's name twice.
      Effect.withConfigProvider(ConfigProvider.fromMap(new Map())),
    );
    return Tracer.make({
      // Libraries' spans, such as one for each query, are dropped since they may hold user data.
      span: (name, parent, context, ...rest) =>
        (isOwnSpan(context) && isSampled(parent) ? exporting : silent)
          .span(name, parent, context, ...rest),
      context: (run) => run(),
    });
  });

/** Follows the caller's sampling decision, which neither tracer passes down to child spans. */
const isSampled = (parent: Option.Option<Tracer.AnySpan>): boolean =>
  Option.isNone(parent) ||
  (parent.value._tag === "Span" ? isSampled(parent.value.parent) : parent.value.sampled);

/** The exporter logs its own failures only at debug level. */
const warn = (error: HttpClientError.HttpClientError) => {
  const reason = error._tag === "ResponseError"
    ? `HTTP ${error.response.status}`
    : describeCause(error);
  return Effect.logWarning(`The collector did not take a batch of traces: ${reason}.`);
};

const timedOut = (request: HttpClientError.RequestError["request"]) => {
  const cause = new Error(`no answer in ${EXPORT_TIMEOUT}`);
  return new HttpClientError.RequestError({ request, reason: "Transport", cause });
};

const makeClient = Effect.map(
  HttpClient.HttpClient,
  (plain) =>
    HttpClient.transform(HttpClient.filterStatusOk(plain), (exchange, request) =>
      exchange.pipe(
        Effect.timeoutFail({ duration: EXPORT_TIMEOUT, onTimeout: () => timedOut(request) }),
        Effect.tapError(warn),
      )),
);

const client = Layer.provide(
  Layer.effect(HttpClient.HttpClient, makeClient),
  FetchHttpClient.layer,
);
