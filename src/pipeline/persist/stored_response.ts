// Reads stored responses. One whose process has died is ended by whoever first reads it.
import { Array, Clock, Effect, Predicate, Schedule } from "effect";
import {
  type GatewayError,
  notFound,
  type RequestError,
  type StoreError,
  type UnavailableError,
} from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject, WireError } from "../../domain/responses/response.ts";
import { quote } from "../../domain/text.ts";
import type { RunningTurn, StoredResponse, TenantStore } from "../../services/store/contract.ts";
import { closeAbandonedItems } from "./abandoned_items.ts";
import { mayHaveRun, partToKeep } from "./failed_turn.ts";
import { type MakeRoom, scopedRoom } from "./read_room.ts";

export type ReadError = StoreError | UnavailableError;

const ABANDONED: WireError = {
  type: "server_error",
  code: "response_abandoned",
  param: null,
  message: "The process that was running this response stopped. Its tools are not run again.",
};

export const noSuchResponse = (id: string): RequestError =>
  notFound(`Response with id ${quote(id)} not found.`);

const WHILE_DOWN = Schedule.upTo(Schedule.spaced("500 millis"), "30 seconds");

/** Lets a client that follows a response wait for a database that is restarting. */
export const retryWhileStoreIsDown = <A, E extends GatewayError>(
  read: Effect.Effect<A, E>,
): Effect.Effect<A, E> =>
  Effect.retry(read, Schedule.whileInput(WHILE_DOWN, ({ _tag }: E) => _tag === "StoreError"));

/** Reads a response as it is stored, once there is room for it. */
export const loadResponse = Effect.fnUntraced(function* (
  store: TenantStore,
  id: string,
  makeRoom: MakeRoom,
  without?: "output",
): Effect.fn.Return<StoredResponse | undefined, ReadError> {
  const size = yield* store.responses.measure?.(id) ?? Effect.succeed(undefined);
  if (size === undefined) return yield* store.responses.get(id, without);
  const output = without ? undefined : size.output;
  yield* makeRoom(size.fields + (output ?? 0));
  const stored = yield* store.responses.get(id, output === undefined ? "output" : undefined);
  // If it has finished since it was measured, it has an output that no room was made for.
  const isPartial = !without && output === undefined && stored && !isRunning(stored.response);
  return isPartial ? yield* loadResponse(store, id, makeRoom) : stored;
});

/** Like `loadResponse`, but it first marks the response as failed if its process has died. */
export const findResponse = Effect.fnUntraced(function* (
  store: TenantStore,
  id: string,
  makeRoom: MakeRoom,
  without?: "output",
): Effect.fn.Return<ResponseObject | undefined, ReadError> {
  const stored = yield* loadResponse(store, id, makeRoom, without);
  if (!stored?.abandoned) return stored?.response;
  yield* endAbandoned(store, stored, makeRoom);
  return yield* findResponse(store, id, makeRoom, without);
});

/** Like `findResponse`, for a caller that does not need the output. */
export const peekResponse = (
  store: TenantStore,
  id: string,
): Effect.Effect<ResponseObject | undefined, ReadError> =>
  Effect.scoped(Effect.flatMap(scopedRoom, (room) => findResponse(store, id, room, "output")));

const endAbandoned = Effect.fnUntraced(function* (
  store: TenantStore,
  stored: StoredResponse,
  makeRoom: MakeRoom,
) {
  const { id } = stored.response;
  if (store.events.measure) yield* makeRoom((yield* store.events.measure(id)).size);
  const output = closeAbandonedItems(yield* allEvents(store, id)).output.map((item) => ({ item }));
  yield* store.responses.finish({
    response: { ...stored.response, status: "failed", error: ABANDONED },
    output,
    rounds: [],
    appendTo: stored.appendTo && partToKeep(stored.appendTo, output, mayHaveRun),
  });
});

/** Ends the turns of a conversation whose processes have died, and gives those that are left. */
export const endAbandonedTurns = Effect.fnUntraced(function* (
  store: TenantStore,
  conversation: string,
): Effect.fn.Return<ReadonlyArray<RunningTurn>, ReadError> {
  const turns = yield* store.conversations.runningTurns?.(conversation) ?? Effect.succeed([]);
  const now = yield* Clock.currentTimeMillis;
  const [alive, expired] = Array.partition(turns, ({ aliveUntil }) => aliveUntil < now);
  for (const { id } of expired) yield* peekResponse(store, id);
  return alive;
});

/**
 * Waits until each running turn of a conversation has ended, or has shown that it is alive by
 * renewing its lease. A turn whose client or process has just gone is about to add its calls.
 */
export const awaitFailingTurns = Effect.fnUntraced(function* (
  store: TenantStore,
  conversation: string,
): Effect.fn.Return<void, ReadError> {
  const before = yield* endAbandonedTurns(store, conversation);
  if (before.length === 0) return;
  const isUnchanged = ({ id, aliveUntil }: RunningTurn) =>
    before.some((turn) => turn.id === id && turn.aliveUntil === aliveUntil);
  yield* endAbandonedTurns(store, conversation).pipe(
    Effect.delay("250 millis"),
    Effect.repeat({ while: (turns) => turns.some(isUnchanged) }),
  );
});

/** Like `findResponse`, but it fails with a 404 if there is no such response. */
export const retrieveResponse = (
  store: TenantStore,
  id: string,
  makeRoom: MakeRoom,
  without?: "output",
): Effect.Effect<ResponseObject, RequestError | ReadError> =>
  Effect.filterOrFail(
    findResponse(store, id, makeRoom, without),
    Predicate.isNotUndefined,
    () => noSuchResponse(id),
  );

/** The caller makes room for them first. */
export const allEvents = Effect.fnUntraced(function* (
  store: TenantStore,
  id: string,
): Effect.fn.Return<ReadonlyArray<ResponseEvent>, StoreError> {
  const pages: Array<ReadonlyArray<ResponseEvent>> = [];
  for (;;) {
    const page = yield* store.events.read(id, pages.at(-1)?.at(-1)?.sequence_number ?? -1);
    if (!page?.events.length) return pages.flat();
    pages.push(page.events);
  }
});

export const isRunning = ({ status }: ResponseObject): boolean =>
  status === "queued" || status === "in_progress";

export const wasAbandoned = ({ error }: ResponseObject): boolean => error?.code === ABANDONED.code;
