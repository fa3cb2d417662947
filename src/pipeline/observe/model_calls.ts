import { codeOf, type GatewayError } from "../../domain/errors.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import { abbreviate } from "../../domain/text.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import type { Attributes, TimedSpan } from "../../services/telemetry/spans.ts";
import { type CallMeter, startMeter } from "../call_meter.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";

export interface ModelCallWatcher {
  readonly read: (event: LoopEvent) => void;
  /** Ends the call that is running, if there is one. */
  readonly stop: (status: string, error?: GatewayError) => void;
  /** The route of the latest call. */
  readonly route: () => Route;
}

export const modelAttributes = ({ upstream, model }: Route): Attributes => ({
  "gen_ai.provider.name": upstream,
  "gen_ai.request.model": abbreviate(model),
});

export const usageAttributes = (usage: Usage | undefined): Attributes => ({
  "gen_ai.usage.input_tokens": usage?.input,
  "gen_ai.usage.cache_read.input_tokens": usage?.cached,
  "gen_ai.usage.output_tokens": usage?.output,
});

/** A span, metrics and a count of tokens for each call to the model. */
export const watchModelCalls = (job: Job, response: TimedSpan): ModelCallWatcher => {
  let { route } = job;
  let running: TimedSpan & { readonly meter: CallMeter } | undefined;
  let awaitingOutput = false;
  let round = 1;

  const end = (status: string, code?: string, usage?: Usage) => {
    if (running === undefined) return;
    const seconds = running.end({ ...usageAttributes(usage), "sluice.status": status }, code);
    running = undefined;
    metrics.modelCall({ upstream: route.upstream, status }, seconds);
  };

  // Approved and replayed calls make a round with no model call, and so with nothing running.
  const stop = (status: string, error?: GatewayError, usage?: Usage) =>
    end(status, error && codeOf(error), running?.meter({ usage, error }));

  const start = (next: Route, promptTokens: number) => {
    // A second call in one round means that the server refused the first.
    end("failed", "retried");
    route = next;
    awaitingOutput = true;
    const span = response.child(`chat ${abbreviate(route.model)}`, {
      "gen_ai.operation.name": "chat",
      ...modelAttributes(route),
      "sluice.round": round,
    }, "client");
    running = { ...span, meter: startMeter(job, route, promptTokens) };
  };

  return {
    read: (event) => {
      switch (event._tag) {
        case "Calling":
          start(event.route ?? route, event.context?.size ?? 0);
          break;
        case "Open":
        case "CallOpened":
          if (awaitingOutput && running) {
            metrics.firstOutput({ upstream: route.upstream }, running.elapsed());
          }
          awaitingOutput = false;
          break;
        case "ModelDone": {
          const { outcome, usage } = event;
          const error = outcome._tag === "Failed" ? outcome.error : undefined;
          stop(outcome._tag.toLowerCase(), error, usage);
          break;
        }
        case "Next":
          round++;
          break;
        default:
          break;
      }
    },
    stop,
    route: () => route,
  };
};
