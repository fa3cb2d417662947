// What one request uses, counted for its tenant and in the metrics.
import { Effect } from "effect";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import { NO_COUNTS, type UsageKey } from "../../domain/usage.ts";
import { metrics } from "../telemetry/metrics.ts";
import { UsageCounter } from "./counter.ts";

/** A server may state any number, and one that overflows a sum would fail everyone's batch. */
const MAX_TOKENS = 1e12;

type Served = Pick<UsageKey, "upstream" | "model">;
type Estimate = Pick<Usage, "input" | "output">;

export interface RequestUsage {
  /** Counts a model call and returns its tokens. `estimate` fills in what was not reported. */
  readonly addModelCall: (
    served: Served,
    reported: Usage | undefined,
    estimate: Estimate,
  ) => Usage;
  readonly addToolCall: (served: Served) => void;
  /** The tokens of all its calls so far. */
  readonly total: () => Usage;
}

export const makeRequestUsage = (tenant: string): Effect.Effect<RequestUsage> =>
  Effect.map(UsageCounter, (counter) => {
    let total = NO_USAGE;
    return {
      addModelCall: ({ upstream, model }, reported = NO_USAGE, estimate) => {
        const usage = withEstimate(reported, estimate);
        counter.add({ tenant, upstream, model }, {
          input_tokens: usage.input,
          cached_tokens: usage.cached,
          output_tokens: usage.output,
          reasoning_tokens: usage.reasoning,
          model_calls: 1,
          estimated_calls: usage.input > reported.input || usage.output > reported.output ? 1 : 0,
          tool_calls: 0,
        });
        // The metrics hold no estimates.
        for (const type of ["input", "cached", "output"] as const) {
          metrics.tokens({ upstream, type }, bounded(reported[type]));
        }
        total = addUsage(total, usage);
        return usage;
      },
      addToolCall: ({ upstream, model }) =>
        counter.add({ tenant, upstream, model }, { ...NO_COUNTS, tool_calls: 1 }),
      total: () => total,
    };
  });

const bounded = (tokens: number) => tokens > 0 ? Math.min(Math.ceil(tokens), MAX_TOKENS) : 0;

const withEstimate = (reported: Usage, estimate: Estimate): Usage => ({
  input: bounded(reported.input) || bounded(estimate.input),
  cached: bounded(reported.cached),
  output: bounded(reported.output) || bounded(estimate.output),
  reasoning: bounded(reported.reasoning),
});
