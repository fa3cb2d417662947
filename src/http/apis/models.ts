// The list of models, in the shape of the caller's API.
import { HttpRouter, HttpServerRequest } from "@effect/platform";
import { Effect } from "effect";
import { RequestError } from "../../domain/errors.ts";
import { quote } from "../../domain/text.ts";
import { asTenant, Upstream } from "../../services/upstream/upstream.ts";
import { authenticate } from "../transport/auth.ts";
import { jsonResponse } from "../transport/json.ts";
import { isAnthropicRequest } from "./messages/errors.ts";
import { toAnthropicList, toAnthropicModel } from "./messages/models.ts";

const isAnthropic = Effect.map(HttpServerRequest.HttpServerRequest, isAnthropicRequest);

const modelsOf = (tenant: string) =>
  Effect.flatMap(Upstream, ({ models }) => asTenant(tenant)(models));

const listModels = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const data = yield* modelsOf(tenant);
  return jsonResponse(
    (yield* isAnthropic) ? yield* toAnthropicList(data, tenant) : { object: "list", data },
  );
});

const getModel = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  // A model's name may hold slashes.
  const { "*": id = "" } = yield* HttpRouter.params;
  const model = (yield* modelsOf(tenant)).find((listed) => listed.id === id);
  if (model) {
    return jsonResponse((yield* isAnthropic) ? yield* toAnthropicModel(model, tenant) : model);
  }
  const message = `The model ${quote(id)} does not exist.`;
  return yield* new RequestError({ status: 404, code: "model_not_found", param: "model", message });
});

export const modelsApi = HttpRouter.empty.pipe(
  HttpRouter.get("/v1/models", listModels),
  HttpRouter.get("/v1/models/*", getModel),
);
