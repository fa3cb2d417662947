import { Cause, Channel, Effect, Stream } from "effect";
import { CANCELLED, type GatewayError } from "../../../domain/errors.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import { Sealer } from "../../../services/sealer.ts";
import { Store } from "../../../services/store/store.ts";
import type { LoopEvent, Outcome } from "../../events.ts";
import { feed, write } from "../../fusion.ts";
import type { Job } from "../../job.ts";
import { UNDERWAY } from "../../loop/hold.ts";
import { catchUp, commit, isBehind, type Recording } from "../../persist/recorder.ts";
import { Emitter } from "./emitter.ts";
import { end, failedBy } from "./ending.ts";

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
