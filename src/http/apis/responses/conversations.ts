import { randomBytes } from "node:crypto";
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, type Schema } from "effect";
import { notFound, RequestError } from "../../../domain/errors.ts";
import { isPlainId, newThread, idsOfThread } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { checkItem, ConversationUpdate, NewConversation, NewItems } from "../../../domain/responses/conversation.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { assignedId, listedItem } from "../../../domain/responses/input.ts";
import { quote } from "../../../domain/text.ts";
import { noSuchConversation, resolveItems } from "../../../pipeline/prepare/history/load.ts";
import { Store } from "../../../services/store/store.ts";
import { authenticate } from "../../transport/auth.ts";
import { readJsonBody } from "../../transport/request_body.ts";
import { newId, newIdStem } from "../domain/ids.ts";
import type { TenantStore } from "../services/store/contract.ts";
import { pageQuery, pageResponse } from "./paging.ts";

const json = HttpServerResponse.unsafeJson;

const target = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "", item = "" } = yield* HttpRouter.params;
  const store = (yield* Store).forTenant(tenant);
  const missing = noSuchConversation(id, "conversation_id");
  return {
    id,
    item,
    store,
    conversations: store.conversations,
    missing,
    missingItem: Effect.flatMap(
      store.conversations.get(id),
      (found) =>
        found
          ? notFound(`Item with id ${quote(item)} not found in conversation ${quote(id)}.`)
          : missing,
    ),
  };
});

const bodyAs = <A, I>(schema: Schema.Schema<A, I>) =>
  Effect.flatMap(readJsonBody, (body) => decodeField(schema, body, []));

const alreadyThere = (id: string) =>
  new RequestError({
    code: "item_already_in_conversation",
    param: "items",
    message: `Item with id ${quote(id)} is already in the conversation.`,
  });

const withId = (item: JsonObject): JsonObject =>
  isPlainId(item.id) ? item : { ...item, id: assignedId(item, randomBytes(16).toString("hex")) };

const newItems = Effect.fnUntraced(
  function* (given: ReadonlyArray<JsonObject>, store: TenantStore) {
    const items = yield* resolveItems(given, store, "items");
    yield* Effect.forEach(items, ({ item }, position) => checkItem(item, position));
    const ids = items.map(({ item }) => asString(item.id)).filter(Boolean);
    const repeated = ids.find((id, position) => ids.indexOf(id) < position);
    if (repeated !== undefined) return yield* alreadyThere(repeated);
    // With an id, an item is not added twice by a commit that has to be tried again.
    return items.map(({ item, ...rest }) => ({ ...rest, item: withId(item) }));
  },
);

const create = Effect.gen(function* () {
  const { store, conversations } = yield* target;
  const { headers } = yield* HttpServerRequest.HttpServerRequest;
  // Every field is optional, so some clients send no body at all.
  const isBare = !Number(headers["content-length"]) && headers["transfer-encoding"] === undefined &&
    headers["content-type"] === undefined;
  const body = isBare ? {} : yield* bodyAs(NewConversation);
  const items = yield* newItems(body.items ?? [], store);
  const id = newId("conv", newIdStem(newThread()));
  return json(yield* conversations.create(id, body.metadata ?? {}, items));
});

const get = Effect.gen(function* () {
  const { id, conversations, missing } = yield* target;
  return json((yield* conversations.get(id)) ?? (yield* missing));
});

const update = Effect.gen(function* () {
  const { id, conversations, missing } = yield* target;
  const { metadata } = yield* bodyAs(ConversationUpdate);
  return json((yield* conversations.update(id, metadata ?? {})) ?? (yield* missing));
});

const remove = Effect.gen(function* () {
  const { id, conversations, missing } = yield* target;
  if (!(yield* conversations.remove(id))) return yield* missing;
  return json({ id, object: "conversation.deleted", deleted: true });
});

const listItems = Effect.gen(function* () {
  const { id, conversations, missing } = yield* target;
  const page = yield* conversations.items(id, yield* pageQuery);
  return yield* pageResponse(page ?? (yield* missing));
});

const addItems = Effect.gen(function* () {
  const { id, store, conversations, missing } = yield* target;
  const items = yield* newItems((yield* bodyAs(NewItems)).items, store);
  const added = (yield* conversations.addItems(id, items)) ?? (yield* missing);
  return yield* "repeated" in added ? alreadyThere(added.repeated) : pageResponse(added);
});

const getItem = Effect.gen(function* () {
  const { id, item, conversations, missingItem } = yield* target;
  return json(listedItem((yield* conversations.item(id, item)) ?? (yield* missingItem)));
});

const removeItem = Effect.gen(function* () {
  const { id, item, conversations, missingItem } = yield* target;
  return json((yield* conversations.removeItem(id, item)) ?? (yield* missingItem));
});

export const conversationRoutes = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/conversations", create),
  HttpRouter.get("/v1/conversations/:id", get),
  HttpRouter.post("/v1/conversations/:id", update),
  HttpRouter.del("/v1/conversations/:id", remove),
  HttpRouter.get("/v1/conversations/:id/items", listItems),
  HttpRouter.post("/v1/conversations/:id/items", addItems),
  HttpRouter.get("/v1/conversations/:id/items/:item", getItem),
  HttpRouter.del("/v1/conversations/:id/items/:item", removeItem),
);
