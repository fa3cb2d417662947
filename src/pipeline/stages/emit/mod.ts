import { Cause, Deferred, Effect, Exit, Option, Stream } from "effect";
import {
  CANCELLED,
  describeForLog,
  type GatewayError,
  InternalError,
  isCancellation,
  StoreError,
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

export type Events = ReadonlyArray<ResponseEvent>;
export type Write = Effect.Effect<void, StoreError>;

/** Stores a response. `emit` waits for it, so that a client never sees what was not stored. */
export interface Recorder extends OutputListener {
  /** Stores what must be stored before `pending` is sent. Most batches need nothing. */
  readonly flush: (pending: Events) => Write | undefined;
  /** Stores the finished response. */
  readonly commit: (response: ResponseObject, pending: Events) => Write;
  /** Whether the response's start has been stored, in which case its end must be too. */
  readonly hasStarted: () => boolean;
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
  let state: "held" | "sending" | "ended" = "held";

  const release = () => {
    state = "sending";
    return emitter.take();
  };
  const commit = (response: ResponseObject) => recorder.commit(response, emitter.pending);
  const reportFailure = (error: GatewayError) =>
    Effect.zipRight(
      Effect.logWarning(`Response ${job.id} failed: ${describeForLog(error)}`),
      Deferred.fail(job.failure, emitter.errorForCaller(error)),
    );

  /** Commits the response, and fails it if it cannot be stored. */
  const conclude = Effect.fnUntraced(function* (outcome: Outcome) {
    const response = emitter.conclude(outcome);
    const committed = yield* Effect.exit(commit(response));
    if (Exit.isSuccess(committed)) return response;
    const failed = yield* toFailure(committed.cause);
    yield* reportFailure(failed.error);
    if (outcome._tag === "Failed") return response;
    // Try to store the failure, or the response would show as running until its lease ran out.
    const failure = emitter.conclude(failed);
    yield* Effect.exit(commit(failure));
    return failure;
  });

  const end = Effect.fnUntraced(function* (cause: Cause.Cause<GatewayError> | undefined) {
    const isHeld = state === "held";
    state = "ended";
    const outcome = cause
      ? yield* toFailure(cause)
      : emitter.outcome ?? (yield* toFailure(NO_DECISION));
    if (outcome._tag === "Failed" && !isCancellation(outcome.error)) {
      yield* reportFailure(outcome.error);
      // OpenAI reports a failed listing inside the stream.
      if (isHeld && outcome.error._tag !== "ListingError") return yield* Effect.fail(outcome.error);
    }
    const response = yield* conclude(outcome);
    emitter.sendTerminalEvent(response);
    yield* Deferred.succeed(job.finalResponse, response);
    return emitter.take();
  }, Effect.uninterruptible);

  return {
    read: (batch) => {
      for (const event of batch) emitter.read(event);
      if (!emitter.underway) return [];
      const flush = recorder.flush(emitter.pending);
      return flush ? Effect.map(flush, release) : release();
    },
    end,
    // A client that leaves interrupts the stream, and its response ends as cancelled.
    finalizer: Effect.suspend(() =>
      state !== "ended" && recorder.hasStarted()
        ? Effect.ignore(commit(emitter.conclude({ _tag: "Failed", error: CANCELLED })))
        : Effect.void
    ),
  };
});

/** A defect is logged here, and the client is told no more than that there was one. */
const toFailure = (cause: Cause.Cause<GatewayError>) =>
  Option.match(Cause.failureOption(cause), {
    onSome: Effect.succeed,
    onNone: () => Effect.as(Effect.logError("A stage crashed.", cause), new InternalError()),
  }).pipe(Effect.map((error: GatewayError) => ({ _tag: "Failed", error }) as const));
