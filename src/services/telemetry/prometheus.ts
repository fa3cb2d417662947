import { Array, Effect, Metric, type MetricPair, MetricState, Option } from "effect";
import { METRIC_PREFIX } from "./metrics.ts";

type Series = MetricPair.MetricPair.Untyped;

/** Sluice's metrics in Prometheus's text format. Those of a program that embeds it are left out. */
export const prometheusText: Effect.Effect<string> = Effect.map(Metric.snapshot, (all) => {
  const own = all.filter(({ metricKey }) => metricKey.name.startsWith(METRIC_PREFIX));
  const families = Object.values(Array.groupBy(own, ({ metricKey }) => metricKey.name));
  return families.flatMap((family) => [...headerOf(family[0]), ...family.flatMap(samplesOf)])
    .map((line) => `${line}\n`).join("");
});

const headerOf = ({ metricKey: { name, description }, metricState }: Series) => {
  const type = MetricState.isHistogramState(metricState)
    ? "histogram"
    : MetricState.isCounterState(metricState)
    ? "counter"
    : "gauge";
  return [`# HELP ${name} ${Option.getOrElse(description, () => "")}`, `# TYPE ${name} ${type}`];
};

const samplesOf = ({ metricKey: { name, tags }, metricState: state }: Series) => {
  const labels = tags.map(({ key, value }) => label(key, value));
  const sample = (suffix: string, value: number | bigint, all = labels) =>
    `${name}${suffix}${all.length === 0 ? "" : `{${all.join(",")}}`} ${String(value)}`;
  if (MetricState.isCounterState(state)) return [sample("", state.count)];
  if (MetricState.isGaugeState(state)) return [sample("", state.value)];
  if (!MetricState.isHistogramState(state)) return [];
  const bucket = (bound: string, count: number) =>
    sample("_bucket", count, [...labels, label("le", bound)]);
  return [
    ...state.buckets.flatMap(([bound, count]) =>
      bound < Number.MAX_VALUE ? bucket(String(bound), count) : []
    ),
    bucket("+Inf", state.count),
    sample("_sum", state.sum),
    sample("_count", state.count),
  ];
};

const label = (name: string, value: string) =>
  `${name}="${value.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
