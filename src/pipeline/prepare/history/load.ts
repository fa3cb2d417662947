// Loads the items that a request inherits or refers to.
import { isDeepStrictEqual } from "node:util";
import { Effect, type Scope } from "effect";
import {
  type History,
  type HistoryItem,
  type InputHistory,
  type InputItem,
  NO_HISTORY,
} from "../../../domain/conversation/history.ts";
import { outlineItem, outlineText } from "../../../domain/conversation/outline.ts";
import { notFound, RequestError, type StoreError } from "../../../domain/errors.ts";
import { roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asArray, asObject, asString, type JsonObject, parseJson } from "../../../domain/json.ts";
import { extractFiles } from "../../../domain/media/inline_files.ts";
import { isAssignedId, listedItem, typeOfItem } from "../../../domain/responses/input.ts";
import { conversationOf, type ResponseRequest } from "../../../domain/responses/request.ts";
import { quote } from "../../../domain/text.ts";
import type { TenantStore } from "../../../services/store/contract.ts";
import { awaitFailingTurns, peekResponse } from "../../persist/stored_response.ts";
import { invalidParam } from "../request.ts";
import { type LoadError, loadOutlines } from "./stored_items.ts";

/** Gives the history of a response that is not in the store, such as one that a WebSocket holds. */
export type FindUnstored = (responseId: string) => History | undefined;

type Returns<A> = Effect.fn.Return<A, LoadError, Scope.Scope>;

/** If a store can give items by their keys, it is asked for those first. */
const keysFirst = (store: TenantStore) => store.loadItems && "keys" as const;

export const loadHistory = Effect.fnUntraced(function* (
  request: ResponseRequest,
  store: TenantStore,
  findUnstored?: FindUnstored,
): Returns<InputHistory> {
  const { input } = request;
  const inherited = yield* inheritedBy(request, store, findUnstored);
  const given = typeof input === "string" ? [{ role: "user", content: input }] : input ?? [];
  const known = new Map(inherited.items.map((entry) => [entry.item.id, entry]));
  const resolved = yield* resolveItems(given.map(withCallId), store, "input");
  const fresh = resolved.filter((entry) => !repeats(entry, known.get(entry.item.id)));
  return {
    inherited,
    input: (yield* repeatsFailedTurn(request, store, inherited, fresh)) ? [] : fresh,
  };
});

/** A failed turn that is sent again goes on from its results, and does not add its input twice. */
const repeatsFailedTurn = (
  request: ResponseRequest,
  { conversations }: TenantStore,
  inherited: History,
  input: ReadonlyArray<InputItem>,
): Effect.Effect<boolean, StoreError> => {
  const id = conversationOf(request);
  return id !== undefined && conversations.endsInFailedTurn
    ? conversations.endsInFailedTurn(id, inherited, input)
    : Effect.succeed(false);
};

/** OpenAI's types name the call of a `local_shell_call_output` in `id`. */
const withCallId = (item: JsonObject): JsonObject => {
  if (item.type !== "local_shell_call_output" || item.call_id != null) return item;
  const { id, ...fields } = item;
  // The id of one of our items would make this a repeat of that item.
  return { ...(roundOfId(asString(id)) ? fields : item), call_id: id };
};

/** Whether an item repeats an inherited one. Our ids are unique, but a client may reuse its own. */
const repeats = (given: HistoryItem, inherited: HistoryItem | undefined): boolean => {
  if (inherited === undefined) return false;
  if (roundOfId(asString(given.item.id)) !== undefined) return true;
  const comparable = ({ item }: HistoryItem) => {
    // The inherited item may have markers in place of its files.
    const marked = asObject(parseJson(extractFiles(item).json));
    return listedItem(given.partial ?? inherited.partial ? outlineItem(marked) : marked);
  };
  return isDeepStrictEqual(comparable(given), comparable(inherited));
};

const inheritedBy = Effect.fnUntraced(function* (
  request: ResponseRequest,
  store: TenantStore,
  findUnstored?: FindUnstored,
): Returns<History> {
  const previous = conversationOf(request) === undefined && request.previous_response_id;
  const unstored = previous ? findUnstored?.(previous) : undefined;
  if (unstored) return unstored;
  const { key, items } = yield* findStoredHistory(request, store);
  const loaded = yield* loadOutlines(store, items);
  // If an item has been deleted in the meantime, the history has changed or is gone.
  return loaded.length === items.length
    ? { key, items: loaded }
    : yield* inheritedBy(request, store);
});

const findStoredHistory = Effect.fnUntraced(
  function* (request: ResponseRequest, store: TenantStore) {
    const conversation = conversationOf(request);
    if (conversation !== undefined) {
      yield* awaitFailingTurns(store, conversation);
      return (yield* store.conversations.history(conversation, keysFirst(store))) ??
        (yield* noSuchConversation(conversation, "conversation"));
    }
    const previous = request.previous_response_id;
    if (!previous) return NO_HISTORY;
    let history = yield* store.responses.history(previous, keysFirst(store));
    if (history === "Running") {
      // If its process has died, `peekResponse` ends it, and its history can then be read.
      yield* peekResponse(store, previous);
      history = yield* store.responses.history(previous, keysFirst(store));
    }
    if (typeof history === "object") return history;
    const [code, why] = history === "Running"
      ? ["previous_response_in_progress", "has not finished yet"]
      : ["previous_response_not_found", "not found"];
    const message = `Previous response with id ${quote(previous)} ${why}.`;
    return yield* new RequestError({ code, param: "previous_response_id", message });
  },
);

export const noSuchConversation = (id: string, param: string): RequestError =>
  id.startsWith("conv_")
    ? notFound(`Conversation with id ${quote(id)} not found.`)
    : invalidParam(param, `${quote(id)}. Expected an ID that begins with 'conv'.`);

/** Puts the stored item in the place of each reference, and of each copy that has lost content. */
export const resolveItems = Effect.fnUntraced(function* (
  items: ReadonlyArray<JsonObject>,
  store: TenantStore,
  param: string,
): Returns<ReadonlyArray<InputItem>> {
  const wanted = items.flatMap((item) =>
    disguisedId(item) ?? (mayStandForStored(item) ? asString(item.id) : [])
  );
  const found = wanted.length > 0 ? yield* findItems(store, wanted) : undefined;
  const resolved: Array<InputItem> = [];
  for (const [position, item] of items.entries()) {
    const original = found?.get(disguisedId(item) ?? "");
    if (original && original.item.call_id == null) {
      if (item.type === "function_call") resolved.push({ ...original, position });
      continue;
    }
    const stored = mayStandForStored(item) ? found?.get(asString(item.id)) : undefined;
    if (stored && !isEdited(item, stored)) resolved.push({ ...stored, position });
    else if (typeOfItem(item) !== "item_reference") resolved.push({ item, position });
    else return yield* noSuchItem(asString(item.id), `${param}[${position}]`);
  }
  return resolved;
});

const findItems = Effect.fnUntraced(function* (store: TenantStore, ids: ReadonlyArray<string>) {
  const found = yield* store.findItems(ids, keysFirst(store));
  if (store.loadItems === undefined) return found;
  // Each use of an item counts, and their order tells the latest compaction from the others.
  const items = yield* loadOutlines(store, ids.flatMap((id) => found.get(id) ?? []));
  return new Map(items.map((entry) => [asString(entry.item.id), entry]));
});

/** LangChain can send a call that the gateway ran as a function call, named by the item's id. */
const disguisedId = ({ type, call_id }: JsonObject): string | undefined =>
  (type === "function_call" || type === "function_call_output") && threadOfId(asString(call_id))
    ? asString(call_id)
    : undefined;

const noSuchItem = (id: string, param: string) =>
  new RequestError({
    code: "item_not_found",
    param,
    message: `Item with id ${quote(id)} not found. Items are kept only when 'store' is true. ` +
      "Set it, or send this item whole.",
  });

const mayStandForStored = (item: JsonObject): boolean => {
  if (typeOfItem(item) === "item_reference") return true;
  if (typeof item.id !== "string") return false;
  // For a call that the gateway ran, the store holds more than the client was shown.
  if (threadOfId(item.id) !== undefined) return true;
  // A client's own id may name something else in another conversation.
  const isOurs = roundOfId(item.id) !== undefined || isAssignedId(item.id);
  return (isOurs || typeOfItem(item) === "message") && isEmptied(item);
};

const CONTENT_FIELDS = ["content", "summary", "arguments", "input", "output", "encrypted_content"];

const isEmptied = (item: JsonObject): boolean =>
  CONTENT_FIELDS.map((name) => item[name]).every((field) =>
    !field || (Array.isArray(field) && asArray(field).every((part) => asObject(part).text === ""))
  );

/** A client that shortens or censors a result means the model to see its version. */
const isEdited = (given: JsonObject, { item: stored, partial }: HistoryItem): boolean =>
  typeOfItem(given) !== "item_reference" &&
  (typeOfItem(given) !== typeOfItem(stored) ||
    ["role", "call_id"].some((field) => given[field] != null && given[field] !== stored[field]) ||
    (asString(given.output) !== "" &&
      (partial ? outlineText(asString(given.output)) : given.output) !== stored.output));
