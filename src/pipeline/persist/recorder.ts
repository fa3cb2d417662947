// Writes a response to the store, each part before the client hears of it.
import { Effect } from "effect";
import { CANCELLED, StoreError } from "../../domain/errors.ts";
import { conversationOf } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { readSpooled } from "../../services/media/read.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import { RENEW_EVERY } from "../../services/store/lease.ts";
import type { Job } from "../job.ts";
import type { Emitter } from "../stages/emit/emitter.ts";

/** A response on its way into the store. */
export interface Recording {
  readonly job: Job;
  readonly emitter: Emitter;
  readonly store: TenantStore;
  readonly spool: MediaSpool["Type"];
  mustBegin: boolean;
}

type Written = Effect.Effect<void, StoreError>;

/** Renewing is how a background response hears of a cancellation that reached another process. */
const ASK_IF_CANCELLED = "1 second";

const GIVEN_UP = new StoreError({
  reason: "it was out of reach for so long that the response was taken for dead",
});

/** Whether `catchUp` has anything to do. Most batches hold only deltas, and are spared it. */
export const isBehind = ({ emitter, mustBegin }: Recording): boolean => {
  const { media, approvals, outcomes } = emitter.log.due;
  return mustBegin || hasEventsDue(emitter) ||
    media.length + approvals.length + outcomes.length > 0;
};

export const catchUp = (recording: Recording): Written => writeWith(recording, handOver(recording));

export const commit = Effect.fnUntraced(function* (recording: Recording, response: ResponseObject) {
  const { job, store, emitter: { log } } = recording;
  if (isBehind(recording)) {
    // What the store has refused must not also keep it from recording the failure.
    yield* response.status === "failed"
      ? writeWith(recording, Effect.ignore(handOver(recording)))
      : catchUp(recording);
  }
  if (!job.stored) return;
  const conversation = conversationOf(job.request);
  const endedWell = response.status === "completed" || response.status === "incomplete";
  const kept = yield* store.responses.finish({
    response,
    output: log.annotate(response.output),
    rounds: log.rounds,
    appendTo: conversation !== undefined && endedWell
      ? { conversation, inherited: job.history.inherited.items.length }
      : undefined,
  });
  if (!kept) return yield* GIVEN_UP;
});

const hasEventsDue = ({ starting, pending }: Emitter) => starting.background && pending.length > 0;

const writeWith = Effect.fnUntraced(function* (recording: Recording, dueParts: Written) {
  const { job, store, emitter } = recording;
  if (recording.mustBegin) {
    yield* store.responses.begin({ response: emitter.starting, ...job.history });
    recording.mustBegin = false;
    yield* Effect.forkIn(Effect.interruptible(keepAlive(recording)), job.scope);
  }
  yield* dueParts;
  if (hasEventsDue(emitter)) yield* store.events.append(job.id, emitter.pending);
}, Effect.uninterruptible);

const keepAlive = ({ job, store }: Recording) => {
  const { background } = job.request;
  return store.responses.renew(job.id).pipe(
    Effect.flatMap((state) =>
      background && state !== "Running" ? job.halt.stop(CANCELLED) : Effect.void
    ),
    Effect.ignore,
    Effect.delay(background ? ASK_IF_CANCELLED : RENEW_EVERY),
    Effect.forever,
  );
};

/** Each list is emptied once it has been written. After a failure it is still due. */
const handOver = Effect.fnUntraced(function* ({ job, store, spool, emitter }: Recording) {
  const { approvals, media, outcomes } = emitter.log.due;
  if (approvals.length > 0) {
    yield* store.approvals.issue(approvals, job.stored ? job.id : undefined);
  }
  approvals.length = 0;
  for (const id of job.stored ? media : []) {
    const spooled = yield* Effect.provideService(readSpooled(job.tenant, id), MediaSpool, spool);
    if (spooled === undefined) continue;
    yield* store.responses.attachMedia(job.id, id, spooled);
    // A second copy would keep its link working after the response had been deleted.
    yield* spool.drop(job.tenant, id);
  }
  media.length = 0;
  // Few clients ever need these, so they are not worth failing for.
  for (const outcome of outcomes.splice(0)) {
    yield* Effect.ignore(store.approvals.recordOutcome(outcome));
  }
});
