import { Cause, Channel, Chunk, Clock, Deferred, Effect, Option, Stream } from "effect";
import { type GatewayError, InternalError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/wire/events.ts";
import { Sealer } from "../../services/sealer.ts";
import type { LoopEvent, Outcome } from "../events.ts";
import type { Job } from "../job.ts";
import { Emitter } from "./emitter.ts";

/**
 * Writes the public events of a whole response, and is the only stage that does. The stream fails
 * only if it has sent nothing: after that, any failure or defect becomes `error` and
 * `response.failed`.
 */
export const emit = (job: Job) =>
<R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
): Stream.Stream<ResponseEvent, GatewayError, R | Sealer> =>
  Stream.unwrap(Effect.map(Sealer, (sealer) => {
    const emitter = new Emitter(job, (origin) => sealer.seal(job.tenant, origin));
    const take = () => Chunk.unsafeFromArray(emitter.take());

    const finish = Effect.fnUntraced(function* (outcome: Outcome) {
      if (outcome._tag === "Failed") {
        const { error } = outcome;
        yield* Effect.logWarning(`Response ${job.id} failed: ${error.message}`);
        // OpenAI reports a failed listing inside the stream.
        if (!emitter.underway && error._tag !== "ListingError") return yield* Effect.fail(error);
        yield* Deferred.fail(job.failure, emitter.reportable(error));
      }
      emitter.finish(outcome, yield* Clock.currentTimeMillis);
      return take();
    });

    const ending = (outcome: Effect.Effect<Outcome>) =>
      Stream.fromIterableEffect(Effect.flatMap(outcome, finish));

    return events.pipe(
      Stream.mapChunks((chunk) => {
        for (const event of Chunk.toReadonlyArray(chunk)) emitter.read(event);
        return take();
      }),
      Stream.toChannel,
      // The ending becomes the done value, so that it is written once and outside the catch.
      Channel.map(() => emitter.outcome ? Effect.succeed(emitter.outcome) : failedBy(NO_VERDICT)),
      Channel.catchAllCause((cause) => Channel.succeed(failedBy(cause))),
      Channel.flatMap((outcome) => Stream.toChannel(ending(outcome))),
      Stream.fromChannel,
    );
  }));

const NO_VERDICT = Cause.die("The rounds ended with no verdict.");

const failedBy = (cause: Cause.Cause<GatewayError>): Effect.Effect<Outcome> =>
  Option.match(Cause.failureOption(cause), {
    onSome: (error) => Effect.succeed({ _tag: "Failed", error }),
    onNone: () =>
      Effect.as(Effect.logError("A stage crashed.", cause), {
        _tag: "Failed",
        error: new InternalError(),
      }),
  });
