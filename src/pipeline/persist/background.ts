// A background response takes the same path as any other, with nobody reading it. Its events go to
// the store, and every client follows them from there, whichever process it has reached.
import { Chunk, Deferred, Effect, FiberSet, Option, type Scope, Stream } from "effect";
import {
  CANCELLED,
  type GatewayError,
  RequestError,
  type StoreError,
} from "../../domain/errors.ts";
import { type ResponseEvent, terminalEvents } from "../../domain/responses/events.ts";
import { scopedReservation } from "../../services/admission/in_flight.ts";
import { forkWithSnapshot } from "../../services/snapshots.ts";
import type { EventPage, TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import { batchesOf } from "../fusion.ts";
import type { OpenResponse } from "../gateway/open_response.ts";
import type { Job } from "../job.ts";
import { closeAbandonedItems } from "./abandoned_items.ts";
import { makeFollowers } from "./followers.ts";
import { countedStream, type MakeRoom, scopedRoom, SMALL_READ } from "./read_room.ts";
import {
  allEvents,
  isRunning,
  noSuchResponse,
  peekResponse,
  retrieveResponse,
  retryWhileStoreIsDown,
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
    countedStream((makeRoom) =>
      followEvents(
        store.forTenant(tenant),
        id,
        after,
        makeRoom,
        (at) => followers.nextPage(tenant, id, at),
      )
    );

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
    open: (job: Job) => Effect.Effect<OpenResponse, GatewayError, R>,
  ): Effect.fn.Return<OpenResponse, GatewayError, Exclude<R, Scope.Scope>> {
    const started = yield* Deferred.make<Opening, GatewayError>();
    yield* prepare.pipe(
      Effect.flatMap((job) => Effect.flatMap(open(job), (opened) => run(job, opened, started))),
      Effect.scoped,
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      Effect.exit,
      Effect.interruptible,
      (effect) => forkWithSnapshot(fibers, effect),
    );
    const [job, opened, opening] = yield* Deferred.await(started);
    // The first events are not read back: if that read failed, a client would start the job again.
    const rest = yield* eventsOf(job.tenant, job.id, opening.length - 1);
    const events = Stream.concat(Stream.fromIterable(opening), rest);
    return { ...opened, events, forEachBatch: batchesOf(events) };
  });

  const requireBackground = Effect.fnUntraced(
    function* (tenant: string, id: string, action: string, param?: string) {
      const response = yield* peekResponse(store.forTenant(tenant), id);
      if (response === undefined) return yield* noSuchResponse(id);
      if (response.background) return;
      const message = `Only a response that was created with 'background' can be ${action}.`;
      return yield* new RequestError({ code: "invalid_value", param, message });
    },
  );

  const resume = (tenant: string, id: string, after: number) =>
    requireBackground(tenant, id, "streamed again", "stream").pipe(
      Effect.zipRight(eventsOf(tenant, id, after)),
    );

  /** Gives the response once it has stopped. One that had already ended stays as it is. */
  const cancel = Effect.fnUntraced(function* (tenant: string, id: string) {
    yield* requireBackground(tenant, id, "cancelled");
    yield* store.forTenant(tenant).events.requestCancel(id);
    const halt = local.get(id)?.halt;
    if (halt) yield* halt.stop(CANCELLED);
    const read = Effect.tap(
      retrieveResponse(store.forTenant(tenant), id, yield* scopedRoom),
      (response) =>
        isRunning(response) ? followers.nextPage(tenant, id, PAST_THE_END) : Effect.void,
    );
    return yield* Effect.repeat(read, { while: isRunning });
  });

  return { start, resume, cancel };
});

export type Background = Effect.Effect.Success<typeof makeBackground>;

/** Where a follower has got to. It `waits` if the response was running when it last read. */
interface Cursor {
  readonly after: number;
  readonly waits: boolean;
  /** The bytes to read next, if that is known. */
  readonly size?: number;
}

/** The events of a background response after a number, and then live to its end. */
const followEvents = (
  store: TenantStore,
  id: string,
  startingAfter: number,
  makeRoom: MakeRoom,
  nextPage: (after: number) => Effect.Effect<EventPage | undefined, StoreError>,
): Stream.Stream<ResponseEvent, GatewayError> => {
  const read = Effect.fnUntraced(function* ({ after, waits, size = 0 }: Cursor) {
    yield* makeRoom(size);
    const page = yield* waits
      ? nextPage(after)
      : store.events.read(id, after, Math.max(size, SMALL_READ));
    if (page === undefined) return yield* noSuchResponse(id);
    const { events, running, nextSize } = page;
    const last = events.at(-1)?.sequence_number;
    const ending = running || last !== undefined || nextSize !== undefined
      ? undefined
      : yield* lastEvents(store, id, after, makeRoom);
    if (ending) return [Chunk.unsafeFromArray(ending), Option.none<Cursor>()] as const;
    const next: Cursor = {
      after: last ?? after,
      waits: nextSize === undefined && (running || last === undefined),
      size: nextSize,
    };
    return [Chunk.unsafeFromArray(events), Option.some(next)] as const;
  });
  // A retry does not wait for events, or a quiet response would use up the time that it has.
  const readAgain = ({ after }: Cursor) => retryWhileStoreIsDown(read({ after, waits: false }));
  return Stream.paginateChunkEffect(
    { after: startingAfter, waits: false },
    (cursor: Cursor) => Effect.catchTag(read(cursor), "StoreError", () => readAgain(cursor)),
  );
};

/** The events that follow the stored ones, and are made from the response, unless more may come. */
const lastEvents = Effect.fnUntraced(
  function* (store: TenantStore, id: string, after: number, makeRoom: MakeRoom) {
    const { running, abandoned } = yield* Effect.map(
      retrieveResponse(store, id, makeRoom, "output"),
      (response) => ({ running: isRunning(response), abandoned: wasAbandoned(response) }),
    );
    // A process that seemed to have died may have come back.
    if (running) return undefined;
    // A client may start past the end of the log, so its number does not tell where the log ends.
    const log = yield* store.events.measure?.(id) ?? Effect.map(
      allEvents(store, id),
      (events) => ({ size: 0, last: events.at(-1)?.sequence_number ?? -1 }),
    );
    if (log.last > after) return undefined;

    const withLog: MakeRoom = (size) => makeRoom(size + log.size);
    const response = yield* retrieveResponse(store, id, abandoned ? withLog : makeRoom);
    const { output, closing } = abandoned
      ? closeAbandonedItems(yield* allEvents(store, id))
      : { ...response, closing: [] };
    return [...closing, ...terminalEvents({ ...response, output })]
      .map((event, i) => ({ ...event, sequence_number: log.last + 1 + i }))
      .filter(({ sequence_number }) => sequence_number > after);
  },
);
