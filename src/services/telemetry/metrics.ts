// Sluice's metrics and their Prometheus format. Label values must come from the code or the config,
// never from a client, because each new value is a series that is kept for ever.
import {
  Array,
  Effect,
  Metric,
  MetricBoundaries,
  MetricKey,
  type MetricKeyType,
  MetricLabel,
  type MetricPair,
  MetricState,
  Option,
} from "effect";

const METRIC_PREFIX = "sluice_";

const BUCKETS = MetricBoundaries.fromIterable([0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600]);

type Numeric = MetricKeyType.MetricKeyType<number, unknown>;
type Labels = Readonly<Record<string, string>>;

/** Adds a value to the series with these labels. */
type Family = (labels: Labels, value: number) => void;

/** Caches each series, because looking one up by its labels is the slowest part of an update. */
const family = (key: MetricKey.MetricKey<Numeric>): Family => {
  const cache = new Map<string, Metric.Metric<Numeric, number, unknown>>();
  return (labels, value) => {
    const id = JSON.stringify(labels);
    let series = cache.get(id);
    if (series === undefined) {
      // The labels are sorted so that a series is always printed the same way.
      const tags = Object.entries(labels).sort().map((label) => MetricLabel.make(...label));
      cache.set(id, series = Metric.fromMetricKey(MetricKey.taggedWithLabels(key, tags)));
    }
    series.unsafeUpdate(value, []);
  };
};

const counter = (name: string, description: string) =>
  family(MetricKey.counter(`${METRIC_PREFIX}${name}_total`, { description, incremental: true }));

const gauge = (name: string, description: string) =>
  Metric.gauge(`${METRIC_PREFIX}${name}`, { description });

const histogram = (name: string, description: string) =>
  family(MetricKey.histogram(`${METRIC_PREFIX}${name}_seconds`, BUCKETS, description));

export const metrics = {
  httpRequests: counter("http_requests", "HTTP requests that have ended."),
  tokens: counter("tokens", "Tokens, as the model servers reported them."),
  images: counter("images", "Images that were fitted for a model, or left out."),
  documents: counter("documents", "Files that were read for a model, and not found in the cache."),
  repair: counter("repairs", "Rounds in which what a model wrote was repaired."),
  adaptation: counter("adaptations", "Rounds in which the request was adapted to its server."),
  replicaFailures: counter("replica_failures", "Times that a replica was set aside."),
  openResponses: gauge("open_responses", "Responses that are running."),
  inFlight: gauge("in_flight_bytes", "Bodies and messages that count against limits.inFlight."),
  response: histogram("response_duration", "Whole responses."),
  modelCall: histogram("model_call_duration", "Model calls, from the request to the last token."),
  firstOutput: histogram("first_output", "Model calls, from the request to the first output."),
  toolCall: histogram("tool_call_duration", "Tool calls, with the fitting of their results."),
};

type Series = MetricPair.MetricPair.Untyped;

/** Prints Sluice's metrics for Prometheus, and leaves out those of a program that embeds it. */
export const prometheusText: Effect.Effect<string> = Effect.map(Metric.snapshot, (all) => {
  const own = all.filter(({ metricKey }) => metricKey.name.startsWith(METRIC_PREFIX));
  const families = Object.values(Array.groupBy(own, ({ metricKey }) => metricKey.name));
  const lines = families.flatMap((one) => [...formatHeader(one[0]), ...one.flatMap(formatSamples)]);
  return lines.map((line) => `${line}\n`).join("");
});

const formatHeader = ({ metricKey: { name, description }, metricState }: Series) => {
  const type = MetricState.isHistogramState(metricState)
    ? "histogram"
    : MetricState.isCounterState(metricState)
    ? "counter"
    : "gauge";
  return [`# HELP ${name} ${Option.getOrElse(description, () => "")}`, `# TYPE ${name} ${type}`];
};

const formatSamples = ({ metricKey: { name, tags }, metricState: state }: Series) => {
  const labels = tags.map(({ key, value }) => formatLabel(key, value));
  const sample = (suffix: string, value: number | bigint, all = labels) =>
    `${name}${suffix}${all.length === 0 ? "" : `{${all.join(",")}}`} ${String(value)}`;
  if (MetricState.isCounterState(state)) return [sample("", state.count)];
  if (MetricState.isGaugeState(state)) return [sample("", state.value)];
  if (!MetricState.isHistogramState(state)) return [];
  const bucket = (bound: string, count: number) =>
    sample("_bucket", count, [...labels, formatLabel("le", bound)]);
  const bounded = state.buckets.filter(([bound]) => bound < Number.MAX_VALUE);
  return [
    ...bounded.map(([bound, count]) => bucket(String(bound), count)),
    bucket("+Inf", state.count),
    sample("_sum", state.sum),
    sample("_count", state.count),
  ];
};

const formatLabel = (name: string, value: string) =>
  `${name}="${value.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
