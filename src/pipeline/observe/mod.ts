// Makes the spans, metrics and log fields of a response from its events, and counts its tokens.
import { Cause, Deferred, Effect, Exit, Option, type Stream, type Tracer } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { codeOf, type GatewayError } from "../../domain/errors.ts";
import { abbreviate } from "../../domain/text.ts";
import { addToRequestLog, logForAudit } from "../../services/telemetry/logging.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import { startSpan, type TimedSpan } from "../../services/telemetry/spans.ts";
import { logToolCall } from "../../services/telemetry/tool_log.ts";
import type { ReportWorkarounds } from "../../services/telemetry/workarounds.ts";
import { stopMeter } from "../call_meter.ts";
import type { LoopEvent } from "../events.ts";
import { lift } from "../fusion.ts";
import type { Job } from "../job.ts";
import {
  modelAttributes,
  type ModelCallWatcher,
  usageAttributes,
  watchModelCalls,
} from "./model_calls.ts";
import { type ToolCallWatcher, watchToolCalls } from "./tool_calls.ts";

/** One response's spans and metrics. */
export interface Observer {
  /** The parent of all that the response does. */
  readonly span: Tracer.Span;
  /** A stage that reads the events on their way to `emit`. */
  readonly watch: <E, R>(events: Stream.Stream<LoopEvent, E, R>) => Stream.Stream<LoopEvent, E, R>;
  readonly finish: (exit: Exit.Exit<unknown, GatewayError>) => Effect.Effect<void>;
}

export const makeObserver = Effect.fnUntraced(function* (
  job: Job,
  settings: Settings,
  reportWorkarounds: ReportWorkarounds,
): Effect.fn.Return<Observer> {
  const response = yield* startSpan("invoke_agent", {
    "gen_ai.operation.name": "invoke_agent",
    ...modelAttributes(job.route),
    "gen_ai.response.id": job.id,
    "sluice.tenant": job.tenant,
  });
  for (const entry of job.declined) yield* logToolCall(job, entry);
  const model = watchModelCalls(job, response);
  const tools = watchToolCalls(settings, response);
  const watch: Observer["watch"] = lift(() => (event: LoopEvent, out: Array<LoopEvent>) => {
    out.push(event);
    if (event._tag === "Delta") return;
    model.read(event);
    tools.read(event);
  });

  return {
    span: response.span,
    watch,
    finish: (exit) => finish(job, response, { model, tools, reportWorkarounds }, exit),
  };
});

interface Watchers {
  readonly model: ModelCallWatcher;
  readonly tools: ToolCallWatcher;
  readonly reportWorkarounds: ReportWorkarounds;
}

const finish = Effect.fnUntraced(
  function* (
    job: Job,
    response: TimedSpan,
    { model, tools, reportWorkarounds }: Watchers,
    exit: Exit.Exit<unknown, GatewayError>,
  ) {
    const failure = (yield* Deferred.isDone(job.failure))
      ? yield* Effect.flip(job.failure)
      : Option.getOrUndefined(Option.flatMap(Exit.causeOption(exit), Cause.failureOption));
    // A response has no terminal event if its reader left early.
    const { finalResponse } = job;
    const ended = (yield* Deferred.isDone(finalResponse)) ? yield* finalResponse : undefined;
    const status = ended?.status ?? (failure === undefined ? "cancelled" : "failed");
    const error = status === "failed" && failure !== undefined ? codeOf(failure) : undefined;
    const unfinished = error === undefined ? "cancelled" : "failed";
    const cause = error === undefined ? undefined : failure;
    model.stop(unfinished, cause);
    stopMeter(job, cause);
    tools.stopAll(unfinished, error);
    for (const entry of tools.unexecuted) yield* logToolCall(job, entry);
    const route = model.route();
    if (job.workarounds.all.length > 0) yield* reportWorkarounds(route, job.workarounds.all);
    // The client gets only `max_messages`, one of OpenAI's reasons, so the log gives the cause.
    if (ended?.incomplete_details?.reason === "max_messages") {
      yield* Effect.logWarning(
        `Response ${job.id} was ended, as its model went on calling tools past ` +
          `${job.limits.rounds} rounds (limits.rounds), or after calls that led nowhere.`,
      );
    }

    const usage = job.usage.total();
    const seconds = response.end({ ...usageAttributes(usage), "sluice.status": status }, error);
    metrics.response({ upstream: route.upstream, status }, seconds);
    const fields = {
      response: job.id,
      model: abbreviate(route.model),
      outcome: status,
      ...(error !== undefined && { error }),
      input_tokens: usage.input,
      output_tokens: usage.output,
    };
    yield* addToRequestLog(fields);
    // Its request was answered and logged when it began.
    if (job.request.background) {
      yield* logForAudit(
        "A background response ended.",
        { tenant: job.tenant, duration_ms: Math.round(seconds * 1000), ...fields },
      );
    }
  },
);
