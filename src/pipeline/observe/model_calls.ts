import { codeOf } from "../../domain/loggable.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import { abbreviate } from "../../domain/text.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import type { Attributes, TimedSpan } from "../../services/telemetry/spans.ts";
import type { Job } from "../job.ts";
import { statusIfUnfinished, type Watcher } from "./watcher.ts";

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
export const watchModelCalls = (
  job: Job,
  response: TimedSpan,
): Watcher & { readonly usage: () => Usage } => {
  const { upstream, model } = job.route;
  let running: TimedSpan | undefined;
  let awaitingOutput = false;
  let round = 1;
  let total = NO_USAGE;

  const spend = (usage: Usage) => {
    total = addUsage(total, usage);
    for (const type of ["input", "cached", "output"] as const) {
      metrics.tokens({ upstream, type }, usage[type]);
    }
  };

  const stop = (status: string, error?: string, usage?: Usage) => {
    // Approved calls make a round with no model call.
    if (running === undefined) return;
    const seconds = running.end({ ...usageAttributes(usage), "sluice.status": status }, error);
    running = undefined;
    metrics.modelCall({ upstream, status }, seconds);
    if (usage !== undefined) spend(usage);
  };

  const start = () => {
    // A call that is made again within its round was refused.
    stop("failed", "retried");
    awaitingOutput = true;
    running = response.child(`chat ${abbreviate(model)}`, {
      "gen_ai.operation.name": "chat",
      ...modelAttributes(job),
      "sluice.round": round,
    }, "client");
  };

  return {
    read: (event) => {
      switch (event._tag) {
        case "Calling":
          start();
          break;
        case "Open":
        case "CallOpened":
          if (awaitingOutput && running) metrics.firstOutput({ upstream }, running.elapsed());
          awaitingOutput = false;
          break;
        case "ModelDone": {
          const { outcome, usage } = event;
          const error = outcome._tag === "Failed" ? codeOf(outcome.error) : undefined;
          stop(outcome._tag.toLowerCase(), error, usage);
          break;
        }
        case "Shrunk":
          spend(event.usage);
          break;
        case "Next":
          round++;
          break;
        default:
          break;
      }
    },
    abandon: (error) => stop(statusIfUnfinished(error), error),
    usage: () => total,
  };
};
