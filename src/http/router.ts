import { HttpRouter, type HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, type Scope } from "effect";
import { notFound, RequestError } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import type { GatewayServices } from "../pipeline/gateway/mod.ts";
import { Upstream } from "../services/upstream/upstream.ts";
import { conversationRoutes } from "./apis/responses/conversations.ts";
import { responseRoutes } from "./apis/responses/routes.ts";
import { consoleRoutes } from "./console/routes.ts";
import { mediaResponse } from "./media.ts";
import { probeRoutes } from "./probes.ts";
import { asRoute } from "./route.ts";
import { authenticate } from "./transport/auth.ts";
import { preflight } from "./transport/cors.ts";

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
  HttpRouter.concat(responseRoutes),
  HttpRouter.concat(conversationRoutes),
  HttpRouter.get("/v1/models", listModels),
  HttpRouter.get("/v1/models/*", getModel),
  HttpRouter.get("/v1/media/:id", getMedia),
  HttpRouter.options("/v1/*", preflight),
  HttpRouter.concat(probeRoutes),
  HttpRouter.concat(consoleRoutes),
  HttpRouter.use(asRoute),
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
    asRoute(notFound(
      `There is no route ${method} ${quote(url.replace(/\?.*/s, ""))}. ` +
        "Sluice serves the Responses API at POST /v1/responses.",
    )),
);
