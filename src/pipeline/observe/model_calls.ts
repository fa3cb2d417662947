import { Effect, Metric } from "effect";
import { codeOf } from "../../domain/loggable.ts";
import { abbreviate } from "../../domain/text.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/usage.ts";
import { labelled, metrics } from "../../services/telemetry/metrics.ts";
import { type Attributes, startSpan, type Timed } from "../../services/telemetry/spans.ts";
import type { Job } from "../job.ts";
import { cutShort, type Watcher } from "./watcher.ts";

export const modelAttributes = ({ route }: Job): Attributes => ({
  "gen_ai.provider.name": route.upstream,
  "gen_ai.request.model": abbreviate(route.model),
});

export const usageAttributes = (usage: Usage | undefined): Attributes => ({
  "gen_ai.usage.input_tokens": usage?.input,
  "gen_ai.usage.cache_read.input_tokens": usage?.cached,
  "gen_ai.usage.output_tokens": usage?.output,
});

/** A span and metrics for each call to the model. */
export const watchModelCalls = (job: Job): Watcher & { readonly usage: () => Usage } => {
  const { upstream, model } = job.route;
  let running: Timed | undefined;
  let awaitingOutput = false;
  let round = 1;
  let total = NO_USAGE;

  const spend = Effect.fnUntraced(function* (usage: Usage) {
    total = addUsage(total, usage);
    for (const type of ["input", "cached", "output"] as const) {
      yield* Metric.incrementBy(labelled(metrics.tokens, { upstream, type }), usage[type]);
    }
  });

  const stop = Effect.fnUntraced(function* (status: string, error?: string, usage?: Usage) {
    // Approved calls make a round with no model call.
    if (running === undefined) return;
    const { end } = running;
    running = undefined;
    const seconds = yield* end({ ...usageAttributes(usage), "sluice.status": status }, error);
    yield* Metric.update(labelled(metrics.modelCall, { upstream, status }), seconds);
    if (usage !== undefined) yield* spend(usage);
  });

  const start = Effect.gen(function* () {
    // A call that is made again within its round was refused.
    yield* stop("failed", "retried");
    running = yield* startSpan(`chat ${abbreviate(model)}`, {
      "gen_ai.operation.name": "chat",
      ...modelAttributes(job),
      "sluice.round": round,
    }, { kind: "client" });
  });

  const firstOutput = Effect.gen(function* () {
    if (running === undefined) return;
    yield* Metric.update(labelled(metrics.firstOutput, { upstream }), yield* running.elapsed);
  });

  return {
    read: (event) => {
      switch (event._tag) {
        case "Calling":
          awaitingOutput = true;
          return start;
        case "Open":
        case "CallOpened":
          if (!awaitingOutput) return undefined;
          awaitingOutput = false;
          return firstOutput;
        case "ModelDone": {
          const { outcome, usage } = event;
          const error = outcome._tag === "Failed" ? codeOf(outcome.error) : undefined;
          return stop(outcome._tag.toLowerCase(), error, usage);
        }
        case "Shrunk":
          return spend(event.usage);
        case "Next":
          return Effect.sync(() => {
            round++;
          });
        default:
          return undefined;
      }
    },
    abandon: (error) => stop(cutShort(error), error),
    usage: () => total,
  };
};
