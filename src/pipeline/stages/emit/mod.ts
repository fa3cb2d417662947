import { Cause, Deferred, Effect, Option, Stream } from "effect";
import {
  CANCELLED,
  describeForLog,
  type GatewayError,
  InternalError,
  isCancellation,
  type StoreError,
} from "../../../domain/errors.ts";
import type { Outcome } from "../../../domain/protocols/events.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { Sealer } from "../../../services/sealer.ts";
import type { LoopEvent } from "../../events.ts";
import { type FinalStage, liftFinal } from "../../fusion.ts";
import type { Job } from "../../job.ts";
import { Emitter, type OutputListener } from "./emitter.ts";
import { startingResponse } from "./response.ts";

const NO_DECISION = Cause.die("The rounds ended with no decision.");

/** Stores a response. `emit` waits for it, so that a client never sees what was not stored. */
export interface Recorder extends OutputListener {
  /** Stores what must be stored before `pending` is sent. Most batches need nothing. */
  readonly flush: (
    pending: ReadonlyArray<ResponseEvent>,
  ) => Effect.Effect<void, StoreError> | undefined;
  /** Stores the finished response. */
  readonly commit: (
    response: ResponseObject,
    pending: ReadonlyArray<ResponseEvent>,
  ) => Effect.Effect<void, StoreError>;
  /** Whether the response's start has been stored, in which case its end must be too. */
  readonly hasStarted: () => boolean;
  /** Stores a response whose client is sent only an HTTP error, and so knows nothing of it. */
  readonly commitUnsent: (response: ResponseObject, error: GatewayError) => Effect.Effect<void>;
  /** Is told how the response has ended, whether or not it was stored. */
  readonly onEnd?: (response: ResponseObject) => void;
}

type MakeRecorder<R> = (job: Job, starting: ResponseObject) => Effect.Effect<Recorder, never, R>;

/**
 * Writes the public events of a whole response, and is the only stage that does. The stream fails
 * only if it has sent nothing. After that, any failure or defect becomes `error` and
 * `response.failed`.
 */
export const emit = <R2>(job: Job, makeRecorder: MakeRecorder<R2>) =>
<R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
): Stream.Stream<ResponseEvent, GatewayError, R | R2 | Sealer> =>
  events.pipe(liftFinal(makeStage(job, makeRecorder)));

const makeStage = Effect.fnUntraced(function* <R>(
  job: Job,
  makeRecorder: MakeRecorder<R>,
): Effect.fn.Return<FinalStage<LoopEvent, ResponseEvent, GatewayError>, never, R | Sealer> {
  const sealer = yield* Sealer;
  const clock = yield* Effect.clock;
  const starting = startingResponse(job);
  const recorder = yield* makeRecorder(job, starting);
  const emitter = new Emitter(job, {
    starting,
    listener: recorder,
    seal: (contents) => sealer.seal(job.tenant, contents),
    now: () => clock.unsafeCurrentTimeMillis(),
  });
  const output: Output = { job, emitter, recorder };
  let state: "held" | "sending" | "ended" = "held";
  const release = () => {
    state = "sending";
    return emitter.take();
  };

  return {
    read: (batch) => {
      for (const event of batch) emitter.read(event);
      if (!emitter.underway) return [];
      const flush = recorder.flush(emitter.pending);
      return flush ? Effect.map(flush, release) : release();
    },
    end: (cause) =>
      Effect.uninterruptible(Effect.suspend(() => {
        const isHeld = state === "held";
        state = "ended";
        return end(output, cause, isHeld);
      })),
    // A client that leaves interrupts the stream, and its response ends as cancelled.
    finalizer: Effect.suspend(() => {
      if (state === "ended" || !(recorder.hasStarted() || recorder.onEnd)) return Effect.void;
      const response = emitter.conclude({ _tag: "Failed", error: CANCELLED });
      recorder.onEnd?.(response);
      return recorder.hasStarted() ? Effect.ignore(commit(output, response)) : Effect.void;
    }),
  };
});

interface Output {
  readonly job: Job;
  readonly emitter: Emitter;
  readonly recorder: Recorder;
}

const commit = ({ emitter, recorder }: Output, response: ResponseObject) =>
  recorder.commit(response, emitter.pending);

/**
 * Commits the response and returns its last events. If nothing has been sent yet (`isHeld`), a
 * failure fails the stream instead.
 */
const end = Effect.fnUntraced(function* (
  output: Output,
  cause: Cause.Cause<GatewayError> | undefined,
  isHeld: boolean,
): Effect.fn.Return<ReadonlyArray<ResponseEvent>, GatewayError> {
  const { job, emitter, recorder } = output;
  const outcome = cause
    ? yield* toFailure(cause)
    : emitter.outcome ?? (yield* toFailure(NO_DECISION));
  if (outcome._tag === "Failed" && !isCancellation(outcome.error)) {
    const { error } = outcome;
    yield* reportFailure(output, error);
    // OpenAI reports a failed listing inside the stream.
    if (isHeld && error._tag !== "ListingError") {
      const failed = emitter.conclude(outcome);
      yield* recorder.commitUnsent(failed, error);
      recorder.onEnd?.(failed);
      return yield* Effect.fail(error);
    }
  }
  const response = emitter.conclude(outcome);
  const committed = yield* Effect.matchCauseEffect(commit(output, response), {
    onSuccess: () => Effect.succeed(response),
    onFailure: (cause) => afterFailedCommit(output, response, cause, outcome),
  });
  recorder.onEnd?.(committed);
  emitter.sendTerminalEvent(committed);
  yield* Deferred.succeed(job.finalResponse, committed);
  return emitter.take();
});

/** Fails a response that could not be stored. */
const afterFailedCommit = Effect.fnUntraced(function* (
  output: Output,
  response: ResponseObject,
  cause: Cause.Cause<GatewayError>,
  outcome: Outcome,
) {
  const failed = yield* toFailure(cause);
  yield* reportFailure(output, failed.error);
  if (outcome._tag === "Failed") return response;
  // Try to store the failure, or the response would show as running until its lease ran out.
  const failure = output.emitter.conclude(failed);
  yield* Effect.exit(commit(output, failure));
  return failure;
});

/** A defect is logged here, and the client is told no more than that there was one. */
const toFailure = (
  cause: Cause.Cause<GatewayError>,
): Effect.Effect<Extract<Outcome, { readonly _tag: "Failed" }>> =>
  Option.match(Cause.failureOption(cause), {
    onSome: Effect.succeed,
    onNone: () => Effect.as(Effect.logError("A stage crashed.", cause), new InternalError()),
  }).pipe(Effect.map((error: GatewayError) => ({ _tag: "Failed", error })));

const reportFailure = ({ job, emitter }: Output, error: GatewayError) =>
  Effect.zipRight(
    Effect.logWarning(`Response ${job.id} failed: ${describeForLog(error)}`),
    Deferred.fail(job.failure, emitter.errorForCaller(error)),
  );
