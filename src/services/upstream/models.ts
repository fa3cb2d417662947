import { Array, Effect } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  type JsonObject,
  parseJson,
} from "../../domain/json.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import { asWindow } from "../../domain/protocols/overflow.ts";
import { quote } from "../../domain/text.ts";
import type { Server } from "./endpoint.ts";
import { readText } from "./transport.ts";
import type { Model } from "./upstream.ts";

const LIST_LIMIT = 16 * 2 ** 20;
const LIST_TIMEOUT = "5 seconds";

/** A model in a server's own list. */
export interface Listed extends Model {
  readonly window?: number;
}

/** Gets what a server says of its models at `path`, within a bounded time and size. */
export const fetchJson = (server: Server, path: string): Effect.Effect<JsonObject, GatewayError> =>
  server.send(path).pipe(
    Effect.flatMap((body) => readText(body, LIST_LIMIT)),
    Effect.scoped,
    Effect.timeoutFail({
      duration: LIST_TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(server.name)} listed no models in ${LIST_TIMEOUT}.`),
    }),
    Effect.map((text) => asObject(parseJson(text))),
  );

/** The models that a server says it has. */
export const fetchModels = (server: Server): Effect.Effect<ReadonlyArray<Listed>, GatewayError> =>
  Effect.map(fetchJson(server, "models"), ({ data }) =>
    asArray(data).map(asObject)
      .map(({ id, created, owned_by, max_model_len, meta, context_length }) => ({
        ...model(asString(id), asString(owned_by) || server.name, asNumber(created)),
        // vLLM and SGLang, llama.cpp (for one slot), and OpenRouter.
        window: asWindow(max_model_len ?? asObject(meta).n_ctx ?? context_length),
      }))
      .filter(({ id }) => id !== ""));

/** Every model that a request can name. A server that is down costs only its own models. */
export const listModels = Effect.fnUntraced(function* (servers: ReadonlyArray<Server>) {
  const [errors, listed] = yield* Effect.partition(
    servers,
    (server) =>
      fetchModels(server).pipe(
        Effect.map((models) =>
          models.filter(({ id }) => server.serves(id)).map(({ id, owned_by, created }) =>
            model(id, owned_by, created)
          )
        ),
        Effect.tapError((error) => Effect.logWarning(error.message)),
      ),
    { concurrency: "unbounded" },
  );
  const configured = servers.flatMap(({ name, config }) =>
    [...config.models.filter((id) => !id.includes("*")), ...Object.keys(config.aliases)]
      .map((id) => model(id, name))
  );
  const byId = Array.groupBy([...listed.flat(), ...configured], ({ id }) => `model:${id}`);
  const models = Object.values(byId).map(Array.headNonEmpty);
  return models.length === 0 && errors[0] ? yield* Effect.fail(errors[0]) : models;
});

const model = (id: string, owner: string, created = 0): Model => ({
  id,
  object: "model",
  created,
  owned_by: owner,
});
