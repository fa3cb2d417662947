import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import { authenticate } from "../../transport/auth.ts";
import { readJsonBody } from "../../transport/request_body.ts";
import { sseResponse } from "../../transport/sse.ts";
import { blockingResponse } from "./blocking.ts";
import { cancelResponse, deleteResponse, getResponse, listInputItems } from "./stored.ts";
import { serveWebSocket } from "./websocket/mod.ts";

const createResponse = Effect.gen(function* () {
  const caller = yield* authenticate;
  const gateway = yield* Gateway;
  const opened = yield* gateway.open(yield* readJsonBody, caller);
  const response = yield* opened.request.stream
    ? sseResponse(opened.forEachBatch)
    : blockingResponse(opened);
  return opened.ignoredTools.length === 0 ? response : HttpServerResponse.setHeader(
    response,
    "x-sluice-ignored-tools",
    opened.ignoredTools.join(", "),
  );
});

const compact = Effect.gen(function* () {
  const caller = yield* authenticate;
  return HttpServerResponse.unsafeJson(
    yield* (yield* Gateway).compact(yield* readJsonBody, caller),
  );
});

const countTokens = Effect.gen(function* () {
  const caller = yield* authenticate;
  const input_tokens = yield* (yield* Gateway).countTokens(yield* readJsonBody, caller);
  return HttpServerResponse.unsafeJson({ object: "response.input_tokens", input_tokens });
});

export const responseRoutes = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/responses", createResponse),
  HttpRouter.get("/v1/responses", serveWebSocket),
  HttpRouter.post("/v1/responses/compact", compact),
  HttpRouter.post("/v1/responses/input_tokens", countTokens),
  HttpRouter.get("/v1/responses/:id", getResponse),
  HttpRouter.post("/v1/responses/:id/cancel", cancelResponse),
  HttpRouter.del("/v1/responses/:id", deleteResponse),
  HttpRouter.get("/v1/responses/:id/input_items", listInputItems),
);
