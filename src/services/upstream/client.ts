import { type Context, Effect } from "effect";
import { RequestError } from "../../domain/errors.ts";
import { quote } from "../../domain/text.ts";
import { Config } from "../config.ts";
import { callModel } from "./call_model.ts";
import { listModels } from "./models.ts";
import { makeProfiles } from "./profiles.ts";
import { makeServer, type Server } from "./server.ts";
import type { Transport } from "./transport.ts";
import type { Route, Upstream } from "./upstream.ts";

/** The `Upstream` service for the configured servers, reached through `transport`. */
export const makeUpstream = (
  transport: Transport,
): Effect.Effect<Context.Tag.Service<Upstream>, never, Config> =>
  Effect.gen(function* () {
    const { upstreams } = yield* Config;
    const servers = Object.entries(upstreams).map(([name, config]) =>
      makeServer(name, config, transport)
    );
    const known = yield* Effect.forEach(
      servers,
      (server) => Effect.map(makeProfiles(server), (profiles) => ({ server, profiles })),
    );

    return {
      route: Effect.fnUntraced(function* (model) {
        for (const { server, profiles } of known) {
          const route = routeTo(server, model);
          if (route === undefined) continue;
          const { images } = yield* profiles.get(route.model, false);
          return { ...route, images: { ...route.images, ...images } };
        }
        return yield* modelNotFound(model, servers);
      }),
      call: (route, request, options) => {
        const found = known.find(({ server }) => server.name === route.upstream);
        return found
          ? callModel(found, route, request, options)
          : Effect.fail(modelNotFound(route.model, servers));
      },
      models: listModels(servers),
    };
  });

const routeTo = (
  { name, config, serves, secrets }: Server,
  requested: string,
): Route | undefined => {
  const alias = Object.hasOwn(config.aliases, requested) ? config.aliases[requested] : undefined;
  if (alias === undefined && !serves(requested)) return undefined;
  const { api, contextWindow, vision, images: { maxSize, maxTotalSize, maxCount } } = config;
  const images = {
    ...config.images,
    maxCount: vision ? maxCount : 0,
    maxSize: Math.min(maxSize, maxTotalSize),
  };
  return { upstream: name, model: alias ?? requested, api, contextWindow, images, secrets };
};

const modelNotFound = (model: string, servers: ReadonlyArray<Server>) => {
  const served = servers.flatMap((
    { config },
  ) => [...config.models, ...Object.keys(config.aliases)]);
  return new RequestError({
    code: "model_not_found",
    param: "model",
    message: `The requested model ${quote(model)} does not exist. ` +
      (served.length > 0
        ? `The upstreams serve: ${served.join(", ")}.`
        : "No upstream is configured."),
  });
};
