// Every label's values come from the code or the config. A client chooses model names, server
// labels and paths, and each new one would be a series that is kept for ever.
import { Metric, MetricBoundaries, MetricLabel } from "effect";

export const METRIC_PREFIX = "sluice_";

const SECONDS = MetricBoundaries.fromIterable([0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600]);

const counter = (name: string, description: string) =>
  Metric.counter(`${METRIC_PREFIX}${name}_total`, { description, incremental: true });

const gauge = (name: string, description: string) =>
  Metric.gauge(`${METRIC_PREFIX}${name}`, { description });

const timer = (name: string, description: string) =>
  Metric.histogram(`${METRIC_PREFIX}${name}_seconds`, SECONDS, description);

export const metrics = {
  httpRequests: counter("http_requests", "HTTP requests that have ended."),
  tokens: counter("tokens", "Tokens, as the model servers reported them."),
  images: counter("images", "Images that were fitted for a model, or left out."),
  openResponses: gauge("open_responses", "Responses that are running."),
  inFlight: gauge("in_flight_bytes", "Bodies and messages that count against limits.inFlight."),
  response: timer("response_duration", "Whole responses."),
  modelCall: timer("model_call_duration", "Model calls, from the request to the last token."),
  firstOutput: timer("first_output", "Model calls, from the request to the first output."),
  toolCall: timer("tool_call_duration", "Tool calls, with the fitting of their results."),
};

/** The labels are sorted, so that a series is always written the same way. */
export const labelled = <Type, In, Out>(
  metric: Metric.Metric<Type, In, Out>,
  labels: Readonly<Record<string, string>>,
): Metric.Metric<Type, In, Out> =>
  Metric.taggedWithLabels(
    metric,
    Object.entries(labels).sort().map(([name, value]) => MetricLabel.make(name, value)),
  );
