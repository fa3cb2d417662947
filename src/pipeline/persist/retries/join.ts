// Gives a repeat the response of an earlier attempt, from the events that the attempt has stored.
import { Array, Chunk, Effect, Option, Stream } from "effect";
import { NO_HISTORY } from "../../../domain/conversation/history.ts";
import { type GatewayError, type StoreError, UnavailableError } from "../../../domain/errors.ts";
import type { RecordHolder, RequestRecord } from "../../../domain/request_record.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseRequest } from "../../../domain/responses/request.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { RequestRecords, TenantStore } from "../../../services/store/contract.ts";
import { batchesOf } from "../../fusion.ts";
import type { OpenResponse } from "../../gateway/open_response.ts";
import { WHILE_STORE_IS_DOWN } from "../background.ts";
import { findResponse, isRunning } from "../stored_response.ts";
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
const startOf = (records: RequestRecords, holder: RecordHolder) =>
  Effect.map(
    records.readEvents(holder, -1),
    ([first]) => first && "response" in first ? first.response : undefined,
  );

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
  return starting && toOpenResponse(request, starting, followEvents(records, record));
});

/** Gives nothing if the attempt is alive and has stored no events after this one yet. */
const readAfter = Effect.fnUntraced(
  function* (records: RequestRecords, holder: RecordHolder, after: number) {
    // Read first, because the last events are written as the attempt is released.
    const record = yield* records.watch(holder.id);
    const events = yield* records.readEvents(holder, after);
    if (Array.isNonEmptyReadonlyArray(events)) return events;
    return record?.attempt === holder.attempt && record.aliveUntil ? undefined : yield* BROKE_OFF;
  },
  (read) =>
    Effect.retry(read, {
      schedule: WHILE_STORE_IS_DOWN,
      while: ({ _tag }) => _tag === "StoreError",
    }),
);

const followEvents = (records: RequestRecords, holder: RecordHolder): Events =>
  Stream.paginateChunkEffect(
    -1,
    (after) =>
      Effect.map(pollUntil(readAfter(records, holder, after)), (events) => [
        Chunk.unsafeFromArray(events),
        endingIn(events) ? Option.none() : Option.some(Array.lastNonEmpty(events).sequence_number),
      ]),
  );

/** The background response of an attempt, as it is now. */
export const findBackground = (
  store: TenantStore,
  records: RequestRecords,
  record: RequestRecord,
): Effect.Effect<ResponseObject | undefined, StoreError> =>
  Effect.flatMap(
    startOf(records, record),
    (start) => start ? findResponse(store, start.id) : Effect.succeed(undefined),
  );

/** A repeat that does not stream is given the response as it is now, in place of the queued one. */
export const joinBackground = (
  request: ResponseRequest,
  response: ResponseObject,
  resume: Effect.Effect<Events, GatewayError>,
): OpenResponse =>
  toOpenResponse(
    request,
    response,
    request.stream
      ? Stream.unwrap(resume)
      : Stream.succeed<ResponseEvent>({ type: "response.created", sequence_number: 0, response }),
  );
