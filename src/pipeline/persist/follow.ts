import { Chunk, Effect, Option, Schedule, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { TenantStore } from "../../services/store/tenant_store.ts";
import { terminalEvents } from "../stages/emit/terminal.ts";
import { closeAbandonedItems } from "./salvage.ts";
import {
  allEvents,
  isRunning,
  noSuchResponse,
  retrieveResponse,
  wasAbandoned,
} from "./stored_response.ts";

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
