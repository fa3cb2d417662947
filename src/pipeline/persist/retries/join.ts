// Gives a repeat the response of an earlier attempt, from the events that the attempt has stored.
import { Chunk, Effect, Option, Stream } from "effect";
import { NO_HISTORY } from "../../../domain/conversation/history.ts";
import { type GatewayError, type StoreError, UnavailableError } from "../../../domain/errors.ts";
import type { RecordHolder, RequestRecord } from "../../../domain/request_record.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseRequest } from "../../../domain/responses/request.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { RequestRecords, TenantStore } from "../../../services/store/contract.ts";
import { batchesOf } from "../../fusion.ts";
import type { OpenResponse } from "../../gateway/open_response.ts";
import { countedStream, type MakeRoom, SMALL_READ } from "../read_room.ts";
import {
  isRunning,
  peekResponse,
  type ReadError,
  retryWhileStoreIsDown,
} from "../stored_response.ts";
import { pollUntil } from "./claim.ts";

type Events = Stream.Stream<ResponseEvent, GatewayError>;

const BROKE_OFF = new UnavailableError({
  code: "response_abandoned",
  message: "The response that this request had joined broke off. Send the request again to go on.",
});

/** The response that a terminal event holds. */
export const endingIn = (batch: ReadonlyArray<ResponseEvent>): ResponseObject | undefined => {
  const last = batch.at(-1);
  return last && "response" in last && !isRunning(last.response) ? last.response : undefined;
};

/** An attempt's response as it began, once that has been stored. */
const startOf = Effect.fnUntraced(function* (records: RequestRecords, holder: RecordHolder) {
  const page = yield* records.readEvents(holder, -1, SMALL_READ);
  // It is large only if it repeats much of a large request, whose body has been counted.
  const { events: [first] } = page.events.length === 0 && page.nextSize
    ? yield* records.readEvents(holder, -1, page.nextSize)
    : page;
  return first && "response" in first ? first.response : undefined;
});

const toOpenResponse = (
  request: ResponseRequest,
  starting: ResponseObject,
  events: Events,
): OpenResponse => ({
  request,
  history: { inherited: NO_HISTORY, input: [] },
  starting,
  ignoredTools: [],
  events,
  forEachBatch: batchesOf(events),
  failure: BROKE_OFF,
});

/** A repeat that does not stream waits for the end, so that it can go on if the attempt fails. */
export const joinForeground = Effect.fnUntraced(function* (
  records: RequestRecords,
  request: ResponseRequest,
  record: RequestRecord,
): Effect.fn.Return<OpenResponse | undefined, StoreError> {
  if (!request.stream && record.progress !== "Ended") return undefined;
  const starting = yield* startOf(records, record);
  const events = yield* countedStream((makeRoom) => followEvents(records, record, makeRoom));
  return starting && toOpenResponse(request, starting, events);
});

/** Gives nothing if the attempt is alive and has stored no events after this one yet. */
const readAfter = Effect.fnUntraced(
  function* (records: RequestRecords, holder: RecordHolder, after: number, maxSize: number) {
    // Read first, because the last events are written as the attempt is released.
    const record = yield* records.watch(holder.id);
    const page = yield* records.readEvents(holder, after, maxSize);
    if (page.events.length > 0 || page.nextSize) return page;
    return record?.attempt === holder.attempt && record.aliveUntil ? undefined : yield* BROKE_OFF;
  },
  retryWhileStoreIsDown,
);

const followEvents = (records: RequestRecords, holder: RecordHolder, makeRoom: MakeRoom): Events =>
  Stream.paginateChunkEffect(
    { after: -1, size: 0 },
    Effect.fnUntraced(function* ({ after, size }) {
      yield* makeRoom(size);
      const read = readAfter(records, holder, after, Math.max(size, SMALL_READ));
      const { events, nextSize = 0 } = yield* pollUntil(read);
      const next = { after: events.at(-1)?.sequence_number ?? after, size: nextSize };
      return [
        Chunk.unsafeFromArray(events),
        endingIn(events) ? Option.none() : Option.some(next),
      ] as const;
    }),
  );

/** The background response of an attempt, as it is now but without its output. */
export const findBackground = (
  store: TenantStore,
  records: RequestRecords,
  record: RequestRecord,
): Effect.Effect<ResponseObject | undefined, ReadError> =>
  Effect.flatMap(
    startOf(records, record),
    (start) => start ? peekResponse(store, start.id) : Effect.succeed(undefined),
  );

/** A repeat that does not stream is given the response as it is now, in place of the queued one. */
export const joinBackground = Effect.fnUntraced(function* (
  request: ResponseRequest,
  starting: ResponseObject,
  resume: Effect.Effect<Events, GatewayError>,
  retrieve: Effect.Effect<ResponseObject, GatewayError>,
): Effect.fn.Return<OpenResponse, GatewayError> {
  if (request.stream) return toOpenResponse(request, starting, yield* resume);
  const response = yield* retrieve;
  const event: ResponseEvent = { type: "response.created", sequence_number: 0, response };
  return toOpenResponse(request, response, Stream.succeed(event));
});
