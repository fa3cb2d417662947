// Reads stored responses. One whose process has died is ended here, with its open items closed from
// the events that it had written.
import { Array, Clock, Effect, Predicate } from "effect";
import {
  notFound,
  type RequestError,
  type StoreError,
  type UnavailableError,
} from "../../domain/errors.ts";
import { asObject, type JsonObject } from "../../domain/json.ts";
import type { DeltaKind } from "../../domain/protocols/events.ts";
import type { ResponseEvent, UnnumberedEvent } from "../../domain/responses/events.ts";
import type { ContentPart, OutputItem } from "../../domain/responses/items.ts";
import type { ResponseObject, WireError } from "../../domain/responses/response.ts";
import { quote } from "../../domain/text.ts";
import { BUILTINS } from "../../domain/tools/builtins/table.ts";
import type { RunningTurn, StoredResponse, TenantStore } from "../../services/store/contract.ts";
import { type ItemPosition, PartWriter } from "../stages/emit/event_writer.ts";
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

/** A stored response. One whose process has died is marked as failed by whoever first reads it. */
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

export const retrieveResponse = (
  ...[store, id, ...rest]: Parameters<typeof findResponse>
): Effect.Effect<ResponseObject, RequestError | ReadError> =>
  Effect.filterOrFail(
    findResponse(store, id, ...rest),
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

const DELTA_KINDS: Readonly<Record<ContentPart["type"], DeltaKind>> = {
  output_text: "text",
  refusal: "refusal",
  reasoning_text: "reasoning",
  summary_text: "summary",
};

/** The calls whose text is streamed: the field that it goes in, and the event that ends it. */
const STREAMED_CALLS: Readonly<Partial<Record<string, readonly [field: string, done: string]>>> = {
  function_call: ["arguments", "response.function_call_arguments.done"],
  custom_tool_call: ["input", "response.custom_tool_call_input.done"],
  code_interpreter_call: ["code", "response.code_interpreter_call_code.done"],
  mcp_call: ["arguments", "response.mcp_call_arguments.done"],
};

interface ClosedItems {
  readonly output: ReadonlyArray<OutputItem>;
  /** The events that are missing before the terminal event. */
  readonly closing: ReadonlyArray<UnnumberedEvent>;
}

export const closeAbandonedItems = (events: ReadonlyArray<ResponseEvent>): ClosedItems => {
  const byItem: Array<Array<ResponseEvent>> = [];
  for (const event of events) {
    if ("output_index" in event) (byItem[event.output_index] ??= []).push(event);
  }
  const closing: Array<UnnumberedEvent> = [];
  const output = byItem.flatMap((itemEvents, output_index) => {
    const [added, done] = itemEvents.flatMap((event) => "item" in event ? [event.item] : []);
    if (done || !added) return done ?? [];
    const position = { item_id: added.id, output_index };
    const fields = added.type === "message" || added.type === "reasoning"
      ? closeText(added.type, position, itemEvents, closing)
      : closeCall(added, position, itemEvents, closing);
    const item = { ...added, ...fields } as OutputItem;
    closing.push({ type: "response.output_item.done", output_index, item });
    return item;
  });
  return { output, closing };
};

const isDelta = (event: object): event is { readonly delta: string } => "delta" in event;

const closeText = (
  type: "message" | "reasoning",
  position: ItemPosition,
  events: ReadonlyArray<ResponseEvent>,
  closing: Array<UnnumberedEvent>,
): JsonObject => {
  const [content, summary] = [false, true].map((isSummary) => {
    const itemEvents = events.filter((event) =>
      (isSummary ? "summary_index" : "content_index") in event
    );
    // Writing the parts again gives the same events, and then the ones that are missing.
    const replayed: Array<UnnumberedEvent> = [];
    const parts = new PartWriter({ send: (event) => replayed.push(event) }, position);
    let channel: DeltaKind = "text";
    let part = 0;
    for (const event of itemEvents) {
      if (event.type.endsWith(".done")) continue;
      if ("part" in event) [channel, part] = [DELTA_KINDS[event.part.type], part + 1];
      const text = isDelta(event) ? event.delta : "";
      parts.append({ _tag: "Delta", index: 0, channel, part, text });
    }
    parts.close();
    const sent = itemEvents.filter((event) => !isDelta(event)).length;
    closing.push(...replayed.filter((event) => !isDelta(event)).slice(sent));
    return parts.done;
  });
  return type === "message" ? { status: "incomplete", content } : { content, summary };
};

const closeCall = (
  added: OutputItem,
  position: ItemPosition,
  events: ReadonlyArray<ResponseEvent>,
  closing: Array<UnnumberedEvent>,
): JsonObject => {
  const has = (ending: string) => events.some(({ type }) => type.endsWith(ending));
  if (added.type === "mcp_list_tools") {
    if (!has(".completed") && !has(".failed")) {
      closing.push({ type: "response.mcp_list_tools.failed", ...position });
    }
    return {};
  }
  if (added.type === "mcp_call" && !has(".in_progress")) {
    closing.push({ type: "response.mcp_call.in_progress", ...position });
  }
  // A call may have ended, and have been waiting for the items before it.
  const ending = ["completed", "failed"].find((phase) => has(`.${phase}`));
  // OpenAI's built-in tools have no `incomplete`.
  const isBuiltin = BUILTINS.some(({ itemType }) => itemType === added.type);
  const fields = {
    ...("status" in added && { status: ending ?? (isBuiltin ? "failed" : "incomplete") }),
    // The AI SDK rejects an image item that has no `result`.
    ...(added.type === "image_generation_call" && { result: "" }),
  };
  const [field, type] = STREAMED_CALLS[added.type] ?? [];
  if (field === undefined) return fields;
  const text = events.map((event) => isDelta(event) ? event.delta : "").join("");
  if (!events.some((event) => event.type === type)) {
    closing.push(
      { type, ...position, name: asObject(added).name, [field]: text } as UnnumberedEvent,
    );
  }
  return { ...fields, [field]: text };
};
