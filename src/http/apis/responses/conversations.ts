// The routes of /v1/conversations.
import { randomBytes } from "node:crypto";
import { HttpRouter, HttpServerRequest } from "@effect/platform";
import { Effect, type Schema } from "effect";
import { notFound, RequestError } from "../../../domain/errors.ts";
import { isPlainId, newId, newIdStem, newThread } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { assignedId, checkItem, listedItem } from "../../../domain/responses/input.ts";
import {
  ConversationUpdate,
  NewConversation,
  NewItems,
} from "../../../domain/responses/request.ts";
import { quote } from "../../../domain/text.ts";
import { endAbandonedTurns } from "../../../pipeline/persist/stored_response.ts";
import { noSuchConversation, resolveItems } from "../../../pipeline/prepare/history/load.ts";
import type { TenantStore } from "../../../services/store/contract.ts";
import { Store } from "../../../services/store/store.ts";
import { authenticate } from "../../transport/auth.ts";
import { jsonResponse } from "../../transport/json.ts";
import { readJsonBody, readQuery } from "../../transport/request.ts";
import { loadPage, PageParams, pageResponse } from "./paging.ts";

/** The conversation and item that the path names, and the errors for when they do not exist. */
const conversationInPath = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "", item = "" } = yield* HttpRouter.params;
  const store = (yield* Store).forTenant(tenant);
  const { conversations } = store;
  const missing = noSuchConversation(id, "conversation_id");
  const missingItem = Effect.gen(function* () {
    if (!(yield* conversations.get(id))) return yield* missing;
    return yield* notFound(`Item with id ${quote(item)} not found in conversation ${quote(id)}.`);
  });
  return { id, item, store, conversations, missing, missingItem };
});

const readBodyAs = <A, I>(schema: Schema.Schema<A, I>) =>
  Effect.flatMap(readJsonBody, (body) => decodeField(schema, body, []));

const duplicateItem = (id: string) =>
  new RequestError({
    code: "item_already_in_conversation",
    param: "items",
    message: `Item with id ${quote(id)} is already in the conversation.`,
  });

const withId = (item: JsonObject): JsonObject =>
  isPlainId(item.id) ? item : { ...item, id: assignedId(item, randomBytes(16).toString("hex")) };

/** Resolves references among the items to add, checks them, and gives each an id. */
const prepareItems = Effect.fnUntraced(
  function* (given: ReadonlyArray<JsonObject>, store: TenantStore) {
    const items = yield* resolveItems(given, store, "items");
    yield* Effect.forEach(items, ({ item }, position) => checkItem(item, position));
    const ids = items.map(({ item }) => asString(item.id)).filter(Boolean);
    const repeated = ids.find((id, position) => ids.indexOf(id) < position);
    if (repeated !== undefined) return yield* duplicateItem(repeated);
    // The id keeps an item from being added twice if the transaction is retried.
    return items.map(({ item, ...rest }) => ({ ...rest, item: withId(item) }));
  },
);

const createConversation = Effect.gen(function* () {
  const { store, conversations } = yield* conversationInPath;
  const { headers } = yield* HttpServerRequest.HttpServerRequest;
  // Every field is optional, so some clients send no body at all.
  const hasNoBody = !Number(headers["content-length"]) &&
    headers["transfer-encoding"] === undefined &&
    headers["content-type"] === undefined;
  const body = hasNoBody ? {} : yield* readBodyAs(NewConversation);
  const items = yield* prepareItems(body.items ?? [], store);
  const id = newId("conv", newIdStem(newThread()));
  return jsonResponse(yield* conversations.create(id, body.metadata ?? {}, items));
});

const getConversation = Effect.gen(function* () {
  const { id, conversations, missing } = yield* conversationInPath;
  return jsonResponse((yield* conversations.get(id)) ?? (yield* missing));
});

const updateConversation = Effect.gen(function* () {
  const { id, conversations, missing } = yield* conversationInPath;
  const { metadata } = yield* readBodyAs(ConversationUpdate);
  return jsonResponse((yield* conversations.update(id, metadata ?? {})) ?? (yield* missing));
});

const removeConversation = Effect.gen(function* () {
  const { id, conversations, missing } = yield* conversationInPath;
  if (!(yield* conversations.remove(id))) return yield* missing;
  return jsonResponse({ id, object: "conversation.deleted", deleted: true });
});

const listItems = Effect.gen(function* () {
  const { id, store, conversations, missing } = yield* conversationInPath;
  yield* endAbandonedTurns(store, id);
  const page = yield* loadPage(
    yield* readQuery(PageParams),
    (query) => conversations.items(id, query),
  );
  return yield* pageResponse(page ?? (yield* missing));
});

const addItems = Effect.gen(function* () {
  const { id, store, conversations, missing } = yield* conversationInPath;
  const items = yield* prepareItems((yield* readBodyAs(NewItems)).items, store);
  yield* endAbandonedTurns(store, id);
  const added = (yield* conversations.addItems(id, items)) ?? (yield* missing);
  return yield* "repeated" in added ? duplicateItem(added.repeated) : pageResponse(added);
});

const getItem = Effect.gen(function* () {
  const { id, item, conversations, missingItem } = yield* conversationInPath;
  return jsonResponse(listedItem((yield* conversations.item(id, item)) ?? (yield* missingItem)));
});

const removeItem = Effect.gen(function* () {
  const { id, item, conversations, missingItem } = yield* conversationInPath;
  return jsonResponse((yield* conversations.removeItem(id, item)) ?? (yield* missingItem));
});

export const conversationRoutes = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/conversations", createConversation),
  HttpRouter.get("/v1/conversations/:id", getConversation),
  HttpRouter.post("/v1/conversations/:id", updateConversation),
  HttpRouter.del("/v1/conversations/:id", removeConversation),
  HttpRouter.get("/v1/conversations/:id/items", listItems),
  HttpRouter.post("/v1/conversations/:id/items", addItems),
  HttpRouter.get("/v1/conversations/:id/items/:item", getItem),
  HttpRouter.del("/v1/conversations/:id/items/:item", removeItem),
);
