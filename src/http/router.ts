import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, type Scope } from "effect";
import { RequestError } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import { Gateway, type GatewayServices } from "../pipeline/gateway.ts";
import { Upstream } from "../services/upstream/upstream.ts";
import { authenticate } from "./auth.ts";
import { blockingResponse } from "./blocking.ts";
import { readJsonBody } from "./body.ts";
import { answerErrors, notFound } from "./errors.ts";
import { mediaResponse } from "./media.ts";
import { sseResponse } from "./sse.ts";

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

const models = Effect.zipRight(authenticate, Effect.flatMap(Upstream, ({ models }) => models));

const listModels = Effect.map(
  models,
  (data) => HttpServerResponse.unsafeJson({ object: "list", data }),
);

const getModel = Effect.gen(function* () {
  // A model's name may hold slashes.
  const { "*": id = "" } = yield* HttpRouter.params;
  const model = (yield* models).find((listed) => listed.id === id);
  return model ? HttpServerResponse.unsafeJson(model) : yield* new RequestError({
    status: 404,
    code: "model_not_found",
    param: "model",
    message: `The model ${quote(id)} does not exist.`,
  });
});

const getMedia = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  return yield* mediaResponse(tenant, id);
});

/** Sluice's routes, to serve as they are or to mount among an application's own. */
export const router: HttpRouter.HttpRouter<never, GatewayServices> = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/responses", createResponse),
  HttpRouter.get("/v1/responses", refuseUpgrade),
  HttpRouter.get("/v1/models", listModels),
  HttpRouter.get("/v1/models/*", getModel),
  HttpRouter.get("/v1/media/:id", getMedia),
  HttpRouter.get("/healthz", HttpServerResponse.unsafeJson({ status: "ok" })),
  HttpRouter.use(answerErrors),
);

/** The router on its own, where a path that it does not know gets an error in OpenAI's shape. */
export const app: Effect.Effect<
  HttpServerResponse.HttpServerResponse,
  never,
  GatewayServices | HttpServerRequest.HttpServerRequest | Scope.Scope
> = Effect.catchTag(
  router,
  "RouteNotFound",
  ({ request: { method, url } }) =>
    answerErrors(notFound(
      `There is no route ${method} ${quote(url.replace(/\?.*/s, ""))}. ` +
        "Sluice serves the Responses API at POST /v1/responses.",
    )),
);
