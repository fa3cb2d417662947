// The routes of the Responses API.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Schema } from "effect";
import { asObject } from "../../../domain/json.ts";
import { batchesOf } from "../../../pipeline/fusion.ts";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import { scopedRoom } from "../../../pipeline/persist/read_room.ts";
import { noSuchResponse, retrieveResponse } from "../../../pipeline/persist/stored_response.ts";
import { Store } from "../../../services/store/store.ts";
import { authenticate } from "../../transport/auth.ts";
import { jsonResponse } from "../../transport/json.ts";
import { readJsonBody, readQuery } from "../../transport/request.ts";
import { conversationRoutes } from "./conversations.ts";
import { blockingResponse, streamingResponse } from "./delivery.ts";
import { loadPage, PageParams, pageResponse } from "./paging.ts";
import { serveWebSocket } from "./websocket/session.ts";

const createResponse = Effect.gen(function* () {
  const caller = yield* authenticate;
  const gateway = yield* Gateway;
  const body = yield* readJsonBody;
  let ignored = "";
  const open = (whileWaiting?: Effect.Effect<void>) =>
    Effect.tap(gateway.open(body, caller, { whileWaiting }), ({ ignoredTools }) => {
      ignored = ignoredTools.join(", ");
    });
  // A stream is opened as it is delivered, so that a retry which has to wait does not time out.
  const response = yield* asObject(body).stream === true
    ? streamingResponse((send, signOfLife) =>
      Effect.flatMap(open(signOfLife), ({ forEachBatch }) => forEachBatch(send))
    )
    : Effect.flatMap(open(), blockingResponse);
  return ignored
    ? HttpServerResponse.setHeader(response, "x-sluice-ignored-tools", ignored)
    : response;
});

const compact = Effect.gen(function* () {
  const caller = yield* authenticate;
  return jsonResponse(yield* (yield* Gateway).compact(yield* readJsonBody, caller));
});

const countTokens = Effect.gen(function* () {
  const caller = yield* authenticate;
  const input_tokens = yield* (yield* Gateway).countTokens(yield* readJsonBody, caller);
  return jsonResponse({ object: "response.input_tokens", input_tokens });
});

const RetrieveQuery = Schema.Struct({
  stream: Schema.optional(Schema.Literal("true", "false", "True", "False")),
  starting_after: Schema.optional(Schema.String.pipe(
    Schema.pattern(/^(-1|\d{1,9})$/, { description: "the sequence_number of an event" }),
  )),
});

/** The stored response that the path names, and who asks for it. */
const responseInPath = Effect.gen(function* () {
  const caller = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  return { id, caller, store: (yield* Store).forTenant(caller.tenant) };
});

const getResponse = Effect.gen(function* () {
  const { id, caller, store } = yield* responseInPath;
  const query = yield* readQuery(RetrieveQuery);
  if (query.stream?.toLowerCase() !== "true") {
    return jsonResponse(yield* retrieveResponse(store, id, yield* scopedRoom));
  }
  const events = yield* (yield* Gateway).resume(id, Number(query.starting_after ?? -1), caller);
  return yield* streamingResponse(batchesOf(events), "now");
});

const cancelResponse = Effect.gen(function* () {
  const { id, caller } = yield* responseInPath;
  return jsonResponse(yield* (yield* Gateway).cancel(id, caller));
});

const deleteResponse = Effect.gen(function* () {
  const { id, store } = yield* responseInPath;
  if (!(yield* store.responses.remove(id))) return yield* noSuchResponse(id);
  return jsonResponse({ id, object: "response.deleted", deleted: true });
});

const listInputItems = Effect.gen(function* () {
  const { id, store } = yield* responseInPath;
  const page = yield* loadPage(
    yield* readQuery(PageParams),
    (query) => store.responses.inputItems(id, query),
  );
  return yield* pageResponse(page ?? (yield* noSuchResponse(id)));
});

export const responsesApi = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/responses", createResponse),
  HttpRouter.get("/v1/responses", serveWebSocket),
  HttpRouter.post("/v1/responses/compact", compact),
  HttpRouter.post("/v1/responses/input_tokens", countTokens),
  HttpRouter.get("/v1/responses/:id", getResponse),
  HttpRouter.post("/v1/responses/:id/cancel", cancelResponse),
  HttpRouter.del("/v1/responses/:id", deleteResponse),
  HttpRouter.get("/v1/responses/:id/input_items", listInputItems),
  HttpRouter.concat(conversationRoutes),
);
