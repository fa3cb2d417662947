import { Cause, Channel, Deferred, Effect, Option, Stream } from "effect";
import {
  CANCELLED,
  describeForLog,
  type GatewayError,
  InternalError,
  isCancellation,
} from "../../../domain/errors.ts";
import type { Outcome } from "../../../domain/protocols/events.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import { Sealer } from "../../../services/sealer.ts";
import { Store } from "../../../services/store/store.ts";
import type { LoopEvent } from "../../events.ts";
import { feed, write } from "../../fusion.ts";
import type { Job } from "../../job.ts";
import { UNDERWAY } from "../../loop/hold.ts";
import { catchUp, commit, isBehind, type Recording } from "../../persist/recorder.ts";
import { Emitter } from "./emitter.ts";

const NO_VERDICT = Cause.die("The rounds ended with no verdict.");

/**
 * Writes the public events of a whole response, and is the only stage that does. The stream fails
 * only if it has sent nothing: after that, any failure or defect becomes `error` and
 * `response.failed`. A response that is to be stored is committed before its last event.
 */
export const emit = (job: Job) =>
<R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
): Stream.Stream<ResponseEvent, GatewayError, R | Sealer | Store | MediaSpool> =>
  Stream.fromChannel(Channel.flatMap(Channel.fromEffect(startRecording(job)), (recording) => {
    const { emitter } = recording;
    let state: "held" | "sending" | "ended" = "held";

    const release = () => {
      if (state === "held") state = "sending";
      return write(emitter.take());
    };
    const read = (batch: ReadonlyArray<LoopEvent>) => {
      for (const event of batch) emitter.read(event);
      if (!emitter.underway) return Channel.void;
      return isBehind(recording)
        ? Channel.flatMap(Channel.fromEffect(catchUp(recording)), release)
        : release();
    };
    const finish = (outcome: Outcome) => {
      const isHeld = state === "held";
      state = "ended";
      return end(recording, outcome, isHeld);
    };

    // A client that leaves interrupts the stream. A response that is in the store is ended there.
    const keepPartial = Effect.suspend(() =>
      state !== "ended" && job.stored && !recording.mustBegin
        ? Effect.ignore(commit(recording, emitter.conclude({ _tag: "Failed", error: CANCELLED })))
        : Effect.void
    );

    // Nobody waits on a background response for an HTTP status.
    return (job.request.background ? read(UNDERWAY) : Channel.void).pipe(
      Channel.zipRight(feed(events, read)),
      // The ending becomes the done value, so that it is written once and outside the catch.
      Channel.map(() => emitter.outcome ? Effect.succeed(emitter.outcome) : failedBy(NO_VERDICT)),
      Channel.catchAllCause((cause) => Channel.succeed(failedBy(cause))),
      Channel.mapEffect((outcome: Effect.Effect<Outcome>) =>
        Effect.uninterruptible(Effect.flatMap(outcome, finish))
      ),
      Channel.flatMap(release),
      Channel.ensuring(keepPartial),
    );
  }));

const startRecording = Effect.fnUntraced(function* (
  job: Job,
): Effect.fn.Return<Recording, never, Sealer | Store | MediaSpool> {
  const sealer = yield* Sealer;
  const clock = yield* Effect.clock;
  const emitter = new Emitter(job, {
    seal: (contents) => sealer.seal(job.tenant, contents),
    now: () => clock.unsafeCurrentTimeMillis(),
  });
  const store = (yield* Store).forTenant(job.tenant);
  return { job, emitter, store, spool: yield* MediaSpool, mustBegin: job.stored };
});

type Failed = Extract<Outcome, { readonly _tag: "Failed" }>;

/** A defect is logged here, and the client is told no more than that there was one. */
export const failedBy = (cause: Cause.Cause<GatewayError>): Effect.Effect<Failed> =>
  Option.match(Cause.failureOption(cause), {
    onSome: Effect.succeed,
    onNone: () => Effect.as(Effect.logError("A stage crashed.", cause), new InternalError()),
  }).pipe(Effect.map((error: GatewayError) => ({ _tag: "Failed", error })));

/** Commits the response and then announces it. If `isHeld`, a failure is an error instead. */
export const end = Effect.fnUntraced(function* (
  recording: Recording,
  outcome: Outcome,
  isHeld: boolean,
): Effect.fn.Return<void, GatewayError> {
  const { job, emitter } = recording;
  if (outcome._tag === "Failed" && !isCancellation(outcome.error)) {
    const { error } = outcome;
    yield* reportFailure(recording, error);
    // OpenAI reports a failed listing inside the stream.
    if (isHeld && error._tag !== "ListingError") return yield* Effect.fail(error);
  }
  const response = emitter.conclude(outcome);
  const kept = yield* Effect.matchCauseEffect(commit(recording, response), {
    onSuccess: () => Effect.succeed(response),
    onFailure: (cause) => unkept(recording, response, cause, outcome),
  });
  emitter.announce(kept);
  yield* Deferred.succeed(job.ending, kept);
});

/** What a response becomes when the store will not take it. */
const unkept = Effect.fnUntraced(function* (
  recording: Recording,
  response: ResponseObject,
  cause: Cause.Cause<GatewayError>,
  outcome: Outcome,
) {
  const failed = yield* failedBy(cause);
  yield* reportFailure(recording, failed.error);
  if (outcome._tag === "Failed") return response;
  // Or the store would show it as running until its lease ran out.
  const failure = recording.emitter.conclude(failed);
  yield* Effect.exit(commit(recording, failure));
  return failure;
});

const reportFailure = ({ job, emitter }: Recording, error: GatewayError) =>
  Effect.zipRight(
    Effect.logWarning(`Response ${job.id} failed: ${describeForLog(error)}`),
    Deferred.fail(job.failure, emitter.reportable(error)),
  );
