import { Cause, Deferred, Effect, Exit, Option, type Stream, type Tracer } from "effect";
import type { Settings } from "../domain/config/schema.ts";
import type { GatewayError } from "../domain/errors.ts";
import { codeOf } from "../domain/loggable.ts";
import { abbreviate } from "../domain/text.ts";
import { metrics } from "../services/telemetry/metrics.ts";
import { addToRequestLog } from "../services/telemetry/request_notes.ts";
import { startSpan, type TimedSpan } from "../services/telemetry/spans.ts";
import type { LoopEvent } from "./events.ts";
import { lift } from "./fusion.ts";
import type { Job } from "./job.ts";
import { modelAttributes, usageAttributes, watchModelCalls } from "./observe/model_calls.ts";
import { watchToolCalls } from "./observe/tool_calls.ts";
import type { Watcher } from "./observe/watcher.ts";

/** One response's spans and metrics. */
export interface Observer {
  /** The parent of all that the response does. */
  readonly span: Tracer.Span;
  /** A stage that reads the events on their way to `emit`. */
  readonly watch: <E, R>(events: Stream.Stream<LoopEvent, E, R>) => Stream.Stream<LoopEvent, E, R>;
  readonly finish: (exit: Exit.Exit<unknown, GatewayError>) => Effect.Effect<void>;
}

interface Watching {
  readonly job: Job;
  readonly response: TimedSpan;
  readonly model: ReturnType<typeof watchModelCalls>;
  readonly tools: Watcher;
}

export const makeObserver = Effect.fnUntraced(
  function* (job: Job, settings: Settings): Effect.fn.Return<Observer> {
    const response = yield* startSpan("invoke_agent", {
      "gen_ai.operation.name": "invoke_agent",
      ...modelAttributes(job),
      "gen_ai.response.id": job.id,
      "sluice.tenant": job.tenant,
    });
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
      finish: (exit) => finish({ job, response, model, tools }, exit),
    };
  },
);

const finish = Effect.fnUntraced(
  function* ({ job, response, model, tools }: Watching, exit: Exit.Exit<unknown, GatewayError>) {
    const failure = yield* failureOf(job, exit);
    // A response that stops with no ending was left by its reader.
    const ended = (yield* Deferred.isDone(job.ending)) ? yield* job.ending : undefined;
    const status = ended?.status ?? (failure === undefined ? "cancelled" : "failed");
    const error = status === "failed" && failure !== undefined ? codeOf(failure) : undefined;
    model.abandon(error);
    tools.abandon(error);
    // On the wire the reason must be one of OpenAI's.
    if (ended?.incomplete_details?.reason === "max_messages") {
      yield* Effect.logWarning(
        `Response ${job.id} was ended, as its model went on calling tools past ` +
          `${job.limits.rounds} rounds (limits.rounds) or after calls that could not run.`,
      );
    }

    const usage = model.usage();
    const seconds = response.end({ ...usageAttributes(usage), "sluice.status": status }, error);
    const { upstream } = job.route;
    metrics.response({ upstream, status }, seconds);
    yield* addToRequestLog({
      response: job.id,
      model: abbreviate(job.route.model),
      outcome: status,
      ...(error !== undefined && { error }),
      input_tokens: usage.input,
      output_tokens: usage.output,
    });
  },
);

const failureOf = (job: Job, exit: Exit.Exit<unknown, GatewayError>) =>
  Effect.flatMap(
    Deferred.poll(job.failure),
    Option.match({
      onSome: Effect.flip,
      onNone: () =>
        Effect.succeed(
          Exit.isFailure(exit) ? Option.getOrUndefined(Cause.failureOption(exit.cause)) : undefined,
        ),
    }),
  );
