import { Cause, Chunk, Deferred, Effect, Exit, Metric, Option, Stream, Tracer } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { codeOf } from "../../domain/loggable.ts";
import { abbreviate } from "../../domain/text.ts";
import type { ResponseEvent } from "../../domain/wire/events.ts";
import type { ResponseObject } from "../../domain/wire/response.ts";
import type { Config } from "../../services/config.ts";
import { labelled, metrics } from "../../services/telemetry/metrics.ts";
import { noteOnRequest } from "../../services/telemetry/request_notes.ts";
import { startSpan } from "../../services/telemetry/spans.ts";
import { isRunning } from "../background/retrieve.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";
import { modelAttributes, usageAttributes, watchModelCalls } from "./model_calls.ts";
import { watchToolCalls } from "./tool_calls.ts";

type Events<A, R> = Stream.Stream<A, GatewayError, R>;

/** Wraps `emit` in a response's spans and metrics, read from what goes in and what comes out. */
export const observed = <R, R2>(
  job: Job,
  emit: (events: Events<LoopEvent, R>) => Events<ResponseEvent, R2>,
) =>
(events: Events<LoopEvent, R>): Events<ResponseEvent, R2 | Config> =>
  Stream.unwrap(Effect.gen(function* () {
    const { span, end } = yield* startSpan("invoke_agent", {
      "gen_ai.operation.name": "invoke_agent",
      ...modelAttributes(job),
      "gen_ai.response.id": job.id,
      "sluice.tenant": job.tenant,
    });
    const model = watchModelCalls(job);
    const tools = yield* watchToolCalls;
    let latest: ResponseObject | undefined;

    // Only a chunk that begins or ends something costs an effect.
    const watch = (chunk: Chunk.Chunk<LoopEvent>) => {
      const steps: Array<Effect.Effect<void>> = [];
      for (const event of Chunk.toReadonlyArray(chunk)) {
        const step = model.read(event) ?? tools.read(event);
        if (step) steps.push(step);
      }
      return steps.length === 0 ? Effect.succeed(chunk) : Effect.as(Effect.all(steps), chunk);
    };
    const watchOutput = (chunk: Chunk.Chunk<ResponseEvent>) => {
      const last = Option.getOrUndefined(Chunk.last(chunk));
      if (last !== undefined && "response" in last) latest = last.response;
      return chunk;
    };

    const finish = Effect.fnUntraced(function* (exit: Exit.Exit<unknown, GatewayError>) {
      const failure = yield* failureOf(job, exit);
      // A response that stops with no ending was left by its reader.
      const status = latest !== undefined && !isRunning(latest)
        ? latest.status
        : failure === undefined
        ? "cancelled"
        : "failed";
      const error = status === "failed" && failure !== undefined ? codeOf(failure) : undefined;
      yield* model.abandon(error);
      yield* tools.abandon(error);
      // On the wire the reason must be one of OpenAI's.
      if (latest?.incomplete_details?.reason === "max_messages") {
        yield* Effect.logWarning(
          `Response ${job.id} was ended, as its model went on calling tools past ` +
            `${job.limits.rounds} rounds (limits.rounds) or after calls that could not run.`,
        );
      }

      const usage = model.usage();
      const seconds = yield* end({ ...usageAttributes(usage), "sluice.status": status }, error);
      const { upstream } = job.route;
      yield* Metric.update(labelled(metrics.response, { upstream, status }), seconds);
      yield* noteOnRequest({
        response: job.id,
        model: abbreviate(job.route.model),
        outcome: status,
        ...(error !== undefined && { error }),
        input_tokens: usage.input,
        output_tokens: usage.output,
      });
    });

    return emit(Stream.mapChunksEffect(events, watch)).pipe(
      Stream.mapChunks(watchOutput),
      Stream.ensuringWith(finish),
      Stream.provideService(Tracer.ParentSpan, span),
    );
  }));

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
