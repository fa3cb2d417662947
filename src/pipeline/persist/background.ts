// A background response takes the same path as any other, with nobody reading it. Its events go to
// the store, and every client follows them from there, whichever process it has reached.
import { Chunk, Deferred, Effect, FiberSet, Option, Schedule, type Scope, Stream } from "effect";
import {
  CANCELLED,
  type GatewayError,
  RequestError,
  type StoreError,
} from "../../domain/errors.ts";
import { type ResponseEvent, terminalEvents } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { scopedReservation } from "../../services/admission/in_flight.ts";
import type { EventPage, TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import { batchesOf } from "../fusion.ts";
import type { OpenResponse } from "../gateway/open_response.ts";
import type { Job } from "../job.ts";
import { makeFollowers } from "./followers.ts";
import {
  allEvents,
  closeAbandonedItems,
  isRunning,
  noSuchResponse,
  retrieveResponse,
  wasAbandoned,
} from "./stored_response.ts";

/** A sequence number that no event has, so that waiting after it is waiting for the end. */
const PAST_THE_END = 2 ** 31 - 1;

/** A job with its first events, which are in the store. */
type Opening = readonly [Job, OpenResponse, ReadonlyArray<ResponseEvent>];
type Started = Deferred.Deferred<Opening, GatewayError>;

export const makeBackground = Effect.gen(function* () {
  const store = yield* Store;
  const followers = yield* makeFollowers;
  const fibers = yield* FiberSet.make();
  /** The jobs that run in this process. */
  const local = new Map<string, Job>();

  const eventsOf = (tenant: string, id: string, after: number) =>
    followEvents(store.forTenant(tenant), id, after, (at) => followers.nextPage(tenant, id, at));

  const run = Effect.fnUntraced(function* (job: Job, opened: OpenResponse, started: Started) {
    // The request's memory reservation ends with its HTTP response, but its body stays in memory.
    (yield* scopedReservation).forceReserve(JSON.stringify(job.request).length);
    yield* Effect.acquireRelease(
      Effect.sync(() => local.set(job.id, job)),
      () => Effect.sync(() => local.delete(job.id)),
    );
    const reportStored = yield* followers.runsHere(job.id);
    yield* opened.forEachBatch((batch) => {
      reportStored(batch.at(-1)?.sequence_number ?? -1);
      return Deferred.succeed(started, [job, opened, batch]);
    });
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
    const halt = local.get(id)?.halt;
    if (halt) yield* halt.stop(CANCELLED);
    const read = Effect.tap(
      retrieveResponse(store.forTenant(tenant), id),
      (response) =>
        isRunning(response) ? followers.nextPage(tenant, id, PAST_THE_END) : Effect.void,
    );
    return yield* Effect.repeat(read, { while: isRunning });
  });

  return { start, resume, cancel };
});

export type Background = Effect.Effect.Success<typeof makeBackground>;

/** Lets a reader wait for a database that is restarting. */
export const WHILE_STORE_IS_DOWN: Schedule.Schedule<unknown> = Schedule.upTo(
  Schedule.spaced("500 millis"),
  "30 seconds",
);

/** Where a follower has got to. It `waits` if the response was running when it last read. */
interface Cursor {
  readonly after: number;
  readonly waits: boolean;
}

/** The events of a background response after a number, and then live to its end. */
const followEvents = (
  store: TenantStore,
  id: string,
  startingAfter: number,
  nextPage: (after: number) => Effect.Effect<EventPage | undefined, StoreError>,
): Stream.Stream<ResponseEvent, GatewayError> => {
  const read = Effect.fnUntraced(function* ({ after, waits }: Cursor) {
    const page = yield* waits ? nextPage(after) : store.events.read(id, after);
    if (page === undefined) return yield* noSuchResponse(id);
    const last = page.events.at(-1)?.sequence_number;
    const response = page.running || last !== undefined
      ? undefined
      : yield* retrieveResponse(store, id);
    // A process that seemed to have died may have come back.
    if (response === undefined || isRunning(response)) {
      const next = { after: last ?? after, waits: page.running || last === undefined };
      return [Chunk.unsafeFromArray(page.events), Option.some(next)] as const;
    }
    // A client may start past the end of the log, so its number does not tell where the log ends.
    const ending = yield* lastEvents(store, response, after === startingAfter ? -1 : after);
    const remaining = ending.filter(({ sequence_number }) => sequence_number > after);
    return [Chunk.unsafeFromArray(remaining), Option.none<Cursor>()] as const;
  });
  // A retry does not wait for events, or a quiet response would use up the time that it has.
  const readAgain = ({ after }: Cursor) =>
    Effect.retry(read({ after, waits: false }), {
      schedule: WHILE_STORE_IS_DOWN,
      while: ({ _tag }) => _tag === "StoreError",
    });
  return Stream.paginateChunkEffect(
    { after: startingAfter, waits: false },
    (cursor: Cursor) => Effect.catchTag(read(cursor), "StoreError", () => readAgain(cursor)),
  );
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
