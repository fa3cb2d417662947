// The routes of a response that has been stored.
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, Schema } from "effect";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import { noSuchResponse, retrieveResponse } from "../../../pipeline/persist/stored_response.ts";
import { Store } from "../../../services/store/store.ts";
import { authenticate } from "../../transport/auth.ts";
import { sseResponse } from "../../transport/sse.ts";
import { batchesOf } from "../pipeline/fusion.ts";
import { pageQuery, pageResponse } from "./paging.ts";

const json = HttpServerResponse.unsafeJson;

const RetrieveQuery = Schema.Struct({
  stream: Schema.optional(Schema.Literal("true", "false", "True", "False")),
  starting_after: Schema.optional(Schema.String.pipe(
    Schema.pattern(/^(-1|\d{1,9})$/, { description: "the sequence_number of an event" }),
  )),
});

const target = Effect.gen(function* () {
  const caller = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  return { id, caller, store: (yield* Store).forTenant(caller.tenant) };
});

export const getResponse = Effect.gen(function* () {
  const { id, caller, store } = yield* target;
  const query = yield* decodeField(RetrieveQuery, yield* HttpServerRequest.ParsedSearchParams, []);
  if (query.stream?.toLowerCase() !== "true") return json(yield* retrieveResponse(store, id));
  const events = yield* (yield* Gateway).resume(id, Number(query.starting_after ?? -1), caller);
  return yield* sseResponse(batchesOf(events), "now");
});

export const cancelResponse = Effect.gen(function* () {
  const { id, caller } = yield* target;
  return json(yield* (yield* Gateway).cancel(id, caller));
});

export const deleteResponse = Effect.gen(function* () {
  const { id, store } = yield* target;
  if (!(yield* store.responses.remove(id))) return yield* noSuchResponse(id);
  return json({ id, object: "response.deleted", deleted: true });
});

export const listInputItems = Effect.gen(function* () {
  const { id, store } = yield* target;
  const page = yield* store.responses.inputItems(id, yield* pageQuery);
  return yield* pageResponse(page ?? (yield* noSuchResponse(id)));
});
