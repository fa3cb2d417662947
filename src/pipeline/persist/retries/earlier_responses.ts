// A retry takes the place of its earlier attempts. It keeps their thread, and so their MCP sessions.
// In a conversation it starts from the history that they started from, and replaces their turn.
import { Effect, Schedule } from "effect";
import { StoreError } from "../../../domain/errors.ts";
import { roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asString } from "../../../domain/json.ts";
import type { RequestRecord } from "../../../domain/request_record.ts";
import { conversationOf } from "../../../domain/responses/request.ts";
import type { RequestRecords, TenantStore } from "../../../services/store/contract.ts";
import type { PreparedRequest } from "../../job.ts";
import type { EarlierAttempt } from "../../prepare/mod.ts";
import { isRunning, peekResponse } from "../stored_response.ts";
import type { Attempt } from "./attempt.ts";
import { POLL_EVERY } from "./claim.ts";

const ENTRY = "responses";

const NO_ROOM = new StoreError({
  reason: "there was no room in limits.inFlight to read an earlier response",
});

/** The responses of a request's attempts. */
export interface EarlierResponses {
  readonly ids: ReadonlyArray<string>;
  /** Set if they add their turn to a conversation. */
  readonly conversation?: {
    readonly id: string;
    /** The key of the history that they inherited from it, and how many items that has. */
    readonly key?: string;
    readonly inherited: number;
    /** False if their input was already there, from a turn that had failed. */
    readonly addsInput: boolean;
  };
}

export const readResponses = (
  attempt: Attempt,
): Effect.Effect<EarlierResponses | undefined, StoreError> => attempt.read(ENTRY);

export const addResponse = (
  attempt: Attempt,
  earlier: EarlierResponses | undefined,
  { id, request, stored, history: { inherited, input } }: PreparedRequest,
): void => {
  const conversationId = stored ? conversationOf(request) : undefined;
  const conversation = conversationId === undefined ? undefined : {
    id: conversationId,
    key: inherited.key,
    inherited: inherited.items.length,
    addsInput: input.length > 0,
  };
  attempt.add(ENTRY, { ids: [...earlier?.ids ?? [], id], conversation } satisfies EarlierResponses);
};

/** Whether a stopped request's conversation has lost any of its history, or gained anything else. */
export const hasMovedOn = Effect.fnUntraced(function* (
  store: TenantStore,
  records: RequestRecords,
  { id, aliveUntil }: RequestRecord,
): Effect.fn.Return<boolean, StoreError> {
  if (aliveUntil !== undefined) return false;
  const earlier = (yield* records.readEntry(id, ENTRY)) as EarlierResponses | undefined;
  if (earlier?.conversation === undefined) return false;
  const { id: conversation, key, inherited } = earlier.conversation;
  const history = yield* store.conversations.history(conversation, "keys");
  if (history?.key === key) return false;
  // A retry would bring back a deleted item, which may be the very one that made the request fail.
  const before = yield* records.history(key, "keys");
  if (before.items.at(-1)?.item.id !== history?.items[inherited - 1]?.item.id) return true;
  const from = roundOfId(asString(history?.items.at(-1)?.item.id))?.response;
  return earlier.ids.every((id) => roundOfId(id)?.response !== from);
});

/** What `prepare` needs to know of the earlier attempts. */
export const toEarlierAttempt = (
  { options: { records } }: Attempt,
  { ids: [first = ""], conversation }: EarlierResponses,
  store: TenantStore,
): EarlierAttempt => {
  const thread = threadOfId(first);
  if (conversation === undefined) return { thread, store };
  const conversations: TenantStore["conversations"] = {
    ...store.conversations,
    history: (id, only) =>
      Effect.zipWith(
        store.conversations.get(id),
        records.history(conversation.key, only),
        (exists, history) => exists && history,
      ),
    endsInFailedTurn: () => Effect.succeed(!conversation.addsInput),
  };
  return { thread, store: { ...store, conversations } };
};

/** Takes the earlier attempts' turn out of their conversation. */
export const removeEarlierTurn = Effect.fnUntraced(function* (
  { options: { records } }: Attempt,
  { ids, conversation }: EarlierResponses,
  store: TenantStore,
): Effect.fn.Return<void, StoreError> {
  if (conversation === undefined) return;
  for (const id of ids) {
    // One whose process has died adds its turn only when it is found to be over.
    yield* Effect.repeat(peekResponse(store, id), {
      schedule: Schedule.spaced(POLL_EVERY),
      while: (response) => response !== undefined && isRunning(response),
    }).pipe(Effect.catchTag("UnavailableError", () => NO_ROOM));
    yield* records.removeTurn(conversation.id, id, conversation.inherited);
  }
});
