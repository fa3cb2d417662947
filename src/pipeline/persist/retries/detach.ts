// A response with an Idempotency-Key outlives its connection for a while, so that a client which
// has timed out can come back for it, and no call is cut off.
import { Deferred, Effect, type FiberSet, Mailbox, type Scope, Stream } from "effect";
import { CANCELLED, type GatewayError } from "../../../domain/errors.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import { scopedReservation } from "../../../services/admission/in_flight.ts";
import { makeIdleTimer } from "../../../services/fibers.ts";
import { forkWithSnapshot } from "../../../services/snapshots.ts";
import { type LogFields, RequestLog } from "../../../services/telemetry/logging.ts";
import { batchesOf } from "../../fusion.ts";
import type { OpenResponse } from "../../gateway/open_response.ts";
import type { Job } from "../../job.ts";
import type { Attempt } from "./attempt.ts";

/** How long a response goes on while no client is waiting for it. */
const GRACE = "30 seconds";

/** How many batches are queued for a slow client before the response has to wait. */
const MAX_QUEUED_BATCHES = 16;

/** Runs a response in a scope of its own. The caller reads its events until its scope closes. */
export const detach = Effect.fnUntraced(function* <R>(
  fibers: FiberSet.FiberSet,
  attempt: Attempt,
  prepare: Effect.Effect<Job, GatewayError, R>,
  open: (job: Job) => Effect.Effect<OpenResponse, GatewayError, R>,
): Effect.fn.Return<OpenResponse, GatewayError, R | Scope.Scope> {
  const started = yield* Deferred.make<OpenResponse, GatewayError>();
  const batches = yield* Mailbox.make<ReadonlyArray<ResponseEvent>, GatewayError>(
    MAX_QUEUED_BATCHES,
  );
  const hasLeft = yield* Effect.makeLatch();
  const unwanted = yield* makeIdleTimer(GRACE);
  attempt.onWatched = unwanted.touch;
  const addToLog = yield* RequestLog;
  /** The log fields that come after the request's own line has been written. */
  let lateFields: LogFields | undefined;
  const leave = Effect.sync(() => {
    unwanted.touch();
    lateFields = {};
  });
  yield* Effect.addFinalizer(() => Effect.all([leave, hasLeft.open, batches.shutdown]));
  const logIfLate = Effect.suspend(() =>
    lateFields?.outcome === undefined ? Effect.void : Effect.annotateLogs(
      Effect.logInfo("A response ended after its client had left."),
      { tenant: attempt.options.tenant, ...lateFields },
    )
  );

  const run = Effect.gen(function* () {
    const job = yield* prepare;
    // The request's memory reservation ends with its HTTP response, but its body stays in memory.
    const reservation = yield* scopedReservation;
    yield* hasLeft.await.pipe(
      Effect.map(() => reservation.forceReserve(JSON.stringify(job.request).length)),
      Effect.zipRight(unwanted.elapsed),
      Effect.zipRight(job.halt.stop(CANCELLED)),
      Effect.forkScoped,
    );
    const opened = yield* open(job);
    yield* Deferred.succeed(started, opened);
    yield* opened.forEachBatch((batch) => Effect.asVoid(batches.offer(batch)));
  });
  yield* run.pipe(
    Effect.scoped,
    Effect.provideService(
      RequestLog,
      (fields) => lateFields ? Object.assign(lateFields, fields) : addToLog(fields),
    ),
    Effect.ensuring(logIfLate),
    Effect.onError((cause) => Deferred.failCause(started, cause)),
    Mailbox.into(batches),
    Effect.interruptible,
    (effect) => forkWithSnapshot(fibers, effect),
  );
  const events = Stream.flattenIterables(Mailbox.toStream(batches));
  return { ...yield* Deferred.await(started), events, forEachBatch: batchesOf(events) };
});
