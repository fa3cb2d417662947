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

type Events = Stream.Stream<ResponseEvent, GatewayError>;

/** A job with its opening events, which are in the store. */
type Begun = readonly [Job, OpenResponse, ReadonlyArray<ResponseEvent>];

interface Running {
  readonly job: Job;
  /** Completed, and replaced, each time that events have been stored. */
  changed: Deferred.Deferred<void>;
}

export interface Background {
  /** Runs a job in a scope of its own. It is in the store by the time that this succeeds. */
  readonly start: <R>(
    prepare: Effect.Effect<Job, GatewayError, R>,
    open: (job: Job) => Effect.Effect<OpenResponse, never, R>,
  ) => Effect.Effect<OpenResponse, GatewayError, Exclude<R, Scope.Scope>>;
  readonly resume: (
    tenant: string,
    id: string,
    after: number,
  ) => Effect.Effect<Events, GatewayError>;
  /** Gives the response once it has stopped. One that had already ended stays as it is. */
  readonly cancel: (tenant: string, id: string) => Effect.Effect<ResponseObject, GatewayError>;
}

export const makeBackground: Effect.Effect<Background, never, Store | Scope.Scope> = Effect.gen(
  function* () {
    const store = yield* Store;
    const fibers = yield* FiberSet.make();
    const here = new Map<string, Running>();

    const nextChange = (id: string) => {
      const running = here.get(id);
      return running ? Deferred.await(running.changed) : Effect.sleep(POLL_EVERY);
    };
    const eventsOf = (tenant: string, id: string, after: number) =>
      followEvents(store.forTenant(tenant), id, after, () => nextChange(id));

    const run = Effect.fnUntraced(
      function* (
        job: Job,
        opened: OpenResponse,
        begun: Deferred.Deferred<Begun, GatewayError>,
      ) {
        // The request's own claim ends with its answer, but its body stays in memory.
        (yield* scopedReservation).forceReserve(JSON.stringify(job.request).length);
        const running: Running = { job, changed: yield* Deferred.make<void>() };
        const signal = Effect.flatMap(Deferred.make<void>(), (next) => {
          const { changed } = running;
          running.changed = next;
          return Deferred.succeed(changed, undefined);
        });
        yield* Effect.acquireRelease(
          Effect.sync(() => here.set(job.id, running)),
          () => Effect.zipRight(Effect.sync(() => here.delete(job.id)), signal),
        );
        yield* opened.forEachBatch((batch) =>
          Effect.zipRight(Deferred.succeed(begun, [job, opened, batch]), signal)
        );
      },
    );

    const find = (tenant: string, id: string, param: string | undefined, what: string) =>
      Effect.filterOrFail(
        retrieveResponse(store.forTenant(tenant), id),
        ({ background }) => background,
        () => {
          const message = `Only a response that was created with 'background' can be ${what}.`;
          return new RequestError({ code: "invalid_value", param, message });
        },
      );

    return {
      start: Effect.fnUntraced(function* (prepare, open) {
        const begun = yield* Deferred.make<Begun, GatewayError>();
        yield* prepare.pipe(
          Effect.flatMap((job) => Effect.flatMap(open(job), (opened) => run(job, opened, begun))),
          Effect.scoped,
          Effect.onError((cause) => Deferred.failCause(begun, cause)),
          Effect.exit,
          Effect.interruptible,
          (effect) => FiberSet.run(fibers, effect),
        );
        const [job, opened, opening] = yield* Deferred.await(begun);
        // Not read back from the store: a client would answer a failure by starting the job again.
        const rest = eventsOf(job.tenant, job.id, opening.length - 1);
        const events = Stream.concat(Stream.fromIterable(opening), rest);
        return { ...opened, events, forEachBatch: batchesOf(events) };
      }),
      resume: (tenant, id, after) =>
        Effect.as(find(tenant, id, "stream", "streamed again"), eventsOf(tenant, id, after)),
      cancel: Effect.fnUntraced(function* (tenant, id) {
        yield* find(tenant, id, undefined, "cancelled");
        yield* store.forTenant(tenant).events.requestCancel(id);
        const halt = here.get(id)?.job.halt;
        if (halt) yield* halt.stop(CANCELLED);
        const stopped = Effect.suspend(() => {
          // Before the read, so that a change during it is not slept through.
          const changed = nextChange(id);
          return Effect.flatMap(
            retrieveResponse(store.forTenant(tenant), id),
            (response) =>
              isRunning(response) ? Effect.as(changed, undefined) : Effect.succeed(response),
          );
        });
        return yield* Effect.repeat(stopped, {
          until: (response): response is ResponseObject => response !== undefined,
        });
      }),
    };
  },
);

/** A follower outwaits a database that is restarting. */
const WHILE_STORE_IS_DOWN = Schedule.upTo(Schedule.spaced("500 millis"), "30 seconds");

/**
 * The events of a background response after a number, and then live to its end. `nextChange` gives
 * an effect that completes when there may be more to read.
 */
export const followEvents = (
  store: TenantStore,
  id: string,
  startingAfter: number,
  nextChange: () => Effect.Effect<void>,
): Stream.Stream<ResponseEvent, GatewayError> => {
  const read = Effect.fnUntraced(function* (after: number) {
    // Before the read, so that nothing written during it is slept through.
    const changed = nextChange();
    const page = yield* store.events.read(id, after);
    if (page === undefined) return yield* noSuchResponse(id);
    const last = page.events.at(-1)?.sequence_number;
    if (last !== undefined) return [Chunk.unsafeFromArray(page.events), Option.some(last)] as const;
    const response = page.running ? undefined : yield* retrieveResponse(store, id);
    // A process that was taken for dead may have come back.
    if (response === undefined || isRunning(response)) {
      return yield* Effect.as(changed, [Chunk.empty<ResponseEvent>(), Option.some(after)] as const);
    }
    // A client's own number may lie past the log, so it cannot say where the log ends.
    const ending = yield* endingOf(store, response, after === startingAfter ? -1 : after);
    const unseen = ending.filter(({ sequence_number }) => sequence_number > after);
    return [Chunk.unsafeFromArray(unseen), Option.none<number>()] as const;
  });
  return Stream.paginateChunkEffect(startingAfter, (after) =>
    Effect.retry(read(after), {
      schedule: WHILE_STORE_IS_DOWN,
      while: ({ _tag }) => _tag === "StoreError",
    }));
};

/** The events after `seen`, with those that are made from the stored response at their end. */
const endingOf = Effect.fnUntraced(
  function* (store: TenantStore, response: ResponseObject, seen: number) {
    const abandoned = wasAbandoned(response);
    const logged = yield* allEvents(store, response.id, abandoned ? -1 : seen);
    const { output, closing } = abandoned
      ? closeAbandonedItems(logged)
      : { ...response, closing: [] };
    const next = (logged.at(-1)?.sequence_number ?? seen) + 1;
    const last = [...closing, ...terminalEvents({ ...response, output })];
    return [...logged, ...last.map((event, i) => ({ ...event, sequence_number: next + i }))];
  },
);
