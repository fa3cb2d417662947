// The route of the Embeddings API.
import { HttpRouter } from "@effect/platform";
import { Effect } from "effect";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import { authenticate } from "../../transport/auth.ts";
import { jsonResponse } from "../../transport/json.ts";
import { readJsonBody } from "../../transport/request.ts";

const createEmbeddings = Effect.gen(function* () {
  const caller = yield* authenticate;
  return jsonResponse(yield* (yield* Gateway).embed(yield* readJsonBody, caller));
});

export const embeddingsApi = HttpRouter.post(HttpRouter.empty, "/v1/embeddings", createEmbeddings);
