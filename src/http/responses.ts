import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import { RequestError } from "../domain/errors.ts";
import { Gateway } from "../pipeline/gateway.ts";
import { authenticate } from "./auth.ts";
import { blockingResponse } from "./blocking.ts";
import { readJsonBody } from "./body.ts";
import { sseResponse } from "./sse.ts";
import { cancelResponse, deleteResponse, getResponse, listInputItems } from "./stored.ts";

const createResponse = Effect.gen(function* () {
  const caller = yield* authenticate;
  const gateway = yield* Gateway;
  const opened = yield* gateway.open(yield* readJsonBody, caller);
  const response = yield* opened.request.stream
    ? sseResponse(opened.events)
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

/** 426 makes Codex fall back to HTTP at once, where 404 costs it seven attempts. */
const refuseUpgrade = Effect.flatMap(
  HttpServerRequest.HttpServerRequest,
  ({ headers }) =>
    headers.upgrade?.toLowerCase() === "websocket"
      ? new RequestError({
        status: 426,
        code: "websocket_not_supported",
        message: "Sluice does not speak WebSocket. Use POST /v1/responses.",
      })
      : new RequestError({
        status: 405,
        code: "method_not_allowed",
        message: "Use POST to create a response.",
      }),
);

export const responseRoutes = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/responses", createResponse),
  HttpRouter.get("/v1/responses", refuseUpgrade),
  HttpRouter.post("/v1/responses/compact", compact),
  HttpRouter.post("/v1/responses/input_tokens", countTokens),
  HttpRouter.get("/v1/responses/:id", getResponse),
  HttpRouter.post("/v1/responses/:id/cancel", cancelResponse),
  HttpRouter.del("/v1/responses/:id", deleteResponse),
  HttpRouter.get("/v1/responses/:id/input_items", listInputItems),
);
