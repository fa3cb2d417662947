// A background response takes the same path as any other, with nobody reading it. Its events go to
// the store, and every client follows them from there, whichever process it has reached.
import { Chunk, Deferred, Effect, FiberSet, Option, Schedule, type Scope, Stream } from "effect";
import { CANCELLED, type GatewayError, RequestError } from "../../domain/errors.ts";
import { type ResponseEvent, terminalEvents } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { scopedReservation } from "../../services/admission/in_flight.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import { batchesOf } from "../fusion.ts";
import type { OpenResponse } from "../gateway/open_response.ts";
import type { Job } from "../job.ts";
import {
  allEvents,
  closeAbandonedItems,
  isRunning,
  noSuchResponse,
  retrieveResponse,
  wasAbandoned,
} from "./stored_response.ts";

/** How often the store is asked about a response that runs in another process. */
const POLL_EVERY = "100 millis";

/** A job with its first events, which are in the store. */
type Opening = readonly [Job, OpenResponse, ReadonlyArray<ResponseEvent>];
type Started = Deferred.Deferred<Opening, GatewayError>;

interface Running {
  readonly job: Job;
  /** Completed, and replaced, each time that events have been stored. */
  changed: Deferred.Deferred<void>;
}

export const makeBackground = Effect.gen(function* () {
  const store = yield* Store;
  const fibers = yield* FiberSet.make();
  /** The responses that run in this process. */
  const local = new Map<string, Running>();

  const nextChange = (id: string) => {
    const running = local.get(id);
    return running ? Deferred.await(running.changed) : Effect.sleep(POLL_EVERY);
  };
  const eventsOf = (tenant: string, id: string, after: number) =>
    followEvents(store.forTenant(tenant), id, after, () => nextChange(id));

  const run = Effect.fnUntraced(function* (job: Job, opened: OpenResponse, started: Started) {
    // The request's memory reservation ends with its HTTP response, but its body stays in memory.
    (yield* scopedReservation).forceReserve(JSON.stringify(job.request).length);
    const running: Running = { job, changed: yield* Deferred.make<void>() };
    const signal = Effect.flatMap(Deferred.make<void>(), (next) => {
      const { changed } = running;
      running.changed = next;
      return Deferred.succeed(changed, undefined);
    });
    yield* Effect.acquireRelease(
      Effect.sync(() => local.set(job.id, running)),
      () => Effect.zipRight(Effect.sync(() => local.delete(job.id)), signal),
    );
    yield* opened.forEachBatch((batch) =>
      Effect.zipRight(Deferred.succeed(started, [job, opened, batch]), signal)
    );
  });

  /** Runs a job in a scope of its own. It is in the store by the time that this succeeds. */
  const start = Effect.fnUntraced(function* <R>(
    prepare: Effect.Effect<Job, GatewayError, R>,
    open: (job: Job) => Effect.Effect<OpenResponse, never, R>,
  ): Effect.fn.Return<OpenResponse, GatewayError, Exclude<R, Scope.Scope>> {
    const started = yield* Deferred.make<Opening, GatewayError>();
    yield* prepare.pipe(
      Effect.flatMap((job) => Effect.flatMap(open(job), (opened) => run(job, opened, started))),
      Effect.scoped,
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      Effect.exit,
      Effect.interruptible,
      (effect) => FiberSet.run(fibers, effect),
    );
    const [job, opened, opening] = yield* Deferred.await(started);
    // The first events are not read back: if that read failed, a client would start the job again.
    const rest = eventsOf(job.tenant, job.id, opening.length - 1);
    const events = Stream.concat(Stream.fromIterable(opening), rest);
    return { ...opened, events, forEachBatch: batchesOf(events) };
  });

  const requireBackground = Effect.fnUntraced(
    function* (tenant: string, id: string, action: string, param?: string) {
      if ((yield* retrieveResponse(store.forTenant(tenant), id)).background) return;
      const message = `Only a response that was created with 'background' can be ${action}.`;
      return yield* new RequestError({ code: "invalid_value", param, message });
    },
  );

  const resume = (tenant: string, id: string, after: number) =>
    requireBackground(tenant, id, "streamed again", "stream").pipe(
      Effect.as(eventsOf(tenant, id, after)),
    );

  /** Gives the response once it has stopped. One that had already ended stays as it is. */
  const cancel = Effect.fnUntraced(function* (tenant: string, id: string) {
    yield* requireBackground(tenant, id, "cancelled");
    yield* store.forTenant(tenant).events.requestCancel(id);
    const halt = local.get(id)?.job.halt;
    if (halt) yield* halt.stop(CANCELLED);
    const stopped = Effect.suspend(() => {
      // Taken before the read, so that a change during the read is not missed.
      const changed = nextChange(id);
      const read = retrieveResponse(store.forTenant(tenant), id);
      return Effect.tap(read, (response) => isRunning(response) ? changed : Effect.void);
    });
    return yield* Effect.repeat(stopped, { while: isRunning });
  });

  return { start, resume, cancel };
});

/** Lets a reader wait for a database that is restarting. */
const WHILE_STORE_IS_DOWN = Schedule.upTo(Schedule.spaced("500 millis"), "30 seconds");

/**
 * The events of a background response after a number, and then live to its end. `nextChange` gives
 * an effect that completes when there may be more to read.
 */
const followEvents = (
  store: TenantStore,
  id: string,
  startingAfter: number,
  nextChange: () => Effect.Effect<void>,
): Stream.Stream<ResponseEvent, GatewayError> => {
  const read = Effect.fnUntraced(function* (after: number) {
    // Taken before the read, so that a write during the read is not missed.
    const changed = nextChange();
    const page = yield* store.events.read(id, after);
    if (page === undefined) return yield* noSuchResponse(id);
    const last = page.events.at(-1)?.sequence_number;
    if (last !== undefined) return [Chunk.unsafeFromArray(page.events), Option.some(last)] as const;
    const response = page.running ? undefined : yield* retrieveResponse(store, id);
    // A process that seemed to have died may have come back.
    if (response === undefined || isRunning(response)) {
      return yield* Effect.as(changed, [Chunk.empty<ResponseEvent>(), Option.some(after)] as const);
    }
    // A client may start past the end of the log, so its number does not tell where the log ends.
    const ending = yield* lastEvents(store, response, after === startingAfter ? -1 : after);
    const remaining = ending.filter(({ sequence_number }) => sequence_number > after);
    return [Chunk.unsafeFromArray(remaining), Option.none<number>()] as const;
  });
  return Stream.paginateChunkEffect(startingAfter, (after) =>
    Effect.retry(read(after), {
      schedule: WHILE_STORE_IS_DOWN,
      while: ({ _tag }) => _tag === "StoreError",
    }));
};

/** The logged events after a number, then the closing ones, which are made from the response. */
const lastEvents = Effect.fnUntraced(
  function* (store: TenantStore, response: ResponseObject, after: number) {
    const abandoned = wasAbandoned(response);
    const logged = yield* allEvents(store, response.id, abandoned ? -1 : after);
    const { output, closing } = abandoned
      ? closeAbandonedItems(logged)
      : { ...response, closing: [] };
    const next = (logged.at(-1)?.sequence_number ?? after) + 1;
    const last = [...closing, ...terminalEvents({ ...response, output })];
    return [...logged, ...last.map((event, i) => ({ ...event, sequence_number: next + i }))];
  },
);
