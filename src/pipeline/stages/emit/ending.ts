import { Cause, Deferred, Effect, Option } from "effect";
import { type GatewayError, InternalError, isCancellation } from "../../../domain/errors.ts";
import { describeForLog } from "../../../domain/loggable.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { Outcome } from "../../events.ts";
import { commit, type Recording } from "../../persist/recorder.ts";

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
