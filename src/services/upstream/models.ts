import { Array, Effect } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { asArray, asNumber, asObject, asString, parseJson } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import { brokenUpstream } from "../../domain/upstream_error.ts";
import type { Server } from "./server.ts";
import { readText } from "./transport.ts";
import type { Model } from "./upstream.ts";

const LIST_LIMIT = 16 * 2 ** 20;
const LIST_TIMEOUT = "5 seconds";

/** The models that a server says it has. */
export const fetchModels = (server: Server): Effect.Effect<ReadonlyArray<Model>, GatewayError> =>
  server.send("models").pipe(
    Effect.flatMap((body) => readText(body, LIST_LIMIT)),
    Effect.scoped,
    Effect.timeoutFail({
      duration: LIST_TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(server.name)} listed no models in ${LIST_TIMEOUT}.`),
    }),
    Effect.map((text) =>
      asArray(asObject(parseJson(text)).data).map(asObject)
        .map(({ id, created, owned_by }) =>
          model(asString(id), asString(owned_by) || server.name, asNumber(created))
        )
        .filter(({ id }) => id !== "")
    ),
  );

/** Every model that a request can name. A server that is down costs only its own models. */
export const listModels = Effect.fnUntraced(function* (servers: ReadonlyArray<Server>) {
  const [errors, listed] = yield* Effect.partition(
    servers,
    (server) =>
      fetchModels(server).pipe(
        Effect.map((models) => models.filter(({ id }) => server.serves(id))),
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
