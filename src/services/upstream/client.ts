import { type Context, Effect, type Scope } from "effect";
import { RequestError } from "../../domain/errors.ts";
import { readOverflow } from "../../domain/protocols/overflow.ts";
import type { Route } from "../../domain/protocols/request.ts";
import { quote } from "../../domain/text.ts";
import { Config } from "../config.ts";
import { callModel } from "./call_model.ts";
import { makeCatalog } from "./catalog.ts";
import { makeServer, type Server } from "./endpoint.ts";
import { makeGauges } from "./gauge/gauges.ts";
import { makeProfiles } from "./known_profiles.ts";
import { listModels } from "./models.ts";
import { survey } from "./survey.ts";
import type { Transport } from "./transport.ts";
import type { ModelUse, Upstream } from "./upstream.ts";

/** The `Upstream` service for the configured servers, reached through `transport`. */
export const makeUpstream = (
  transport: Transport,
): Effect.Effect<Context.Tag.Service<Upstream>, never, Config | Scope.Scope> =>
  Effect.gen(function* () {
    const { upstreams } = yield* Config;
    const servers = Object.entries(upstreams).map(([name, config]) =>
      makeServer(name, config, transport)
    );
    const known = yield* Effect.forEach(
      servers,
      (server) =>
        Effect.map(makeCatalog(server), (catalog) => ({
          server,
          profiles: makeProfiles(server, catalog),
          gauges: makeGauges(server, catalog),
        })),
    );
    const serving = (route: Route) => known.find(({ server }) => server.name === route.upstream);
    const gaugerFor = ({ route, tenant }: ModelUse) =>
      Effect.orDie(Effect.fromNullable(serving(route)?.gauges.of(route.model, tenant)));
    const readingFor = (use: ModelUse) => Effect.flatMap(gaugerFor(use), ({ current }) => current);

    return {
      route: Effect.fnUntraced(function* (model) {
        for (const { server, profiles, gauges } of known) {
          const route = routeTo(server, model);
          if (route === undefined) continue;
          const { images } = yield* profiles.get(route.model, false);
          const contextWindow = yield* gauges.window(route.model);
          return { ...route, contextWindow, images: { ...route.images, ...images } };
        }
        return yield* modelNotFound(model, servers);
      }),
      call: (route, request, options) => {
        const found = serving(route);
        return found
          ? callModel(found, route, request, options)
          : Effect.fail(modelNotFound(route.model, servers));
      },
      gauge: (use) => Effect.map(readingFor(use), ({ gauge }) => gauge),
      window: (use) => Effect.map(readingFor(use), ({ firm }) => firm),
      measured: (use, prompt, tokens) =>
        Effect.flatMap(gaugerFor(use), ({ measured }) => measured(prompt, tokens)),
      overflowed: (use, prompt, outputLimit = 0, { overflow, message }) =>
        Effect.flatMap(
          gaugerFor(use),
          ({ overflowed }) => overflowed(prompt, outputLimit, overflow ?? readOverflow(message)),
        ),
      models: listModels(servers),
      survey: survey(servers),
    };
  });

const routeTo = (
  { name, config, serves, secrets }: Server,
  requested: string,
): Route | undefined => {
  const alias = Object.hasOwn(config.aliases, requested) ? config.aliases[requested] : undefined;
  if (alias === undefined && !serves(requested)) return undefined;
  const { api, vision, images: { maxSize, maxTotalSize, maxCount } } = config;
  const images = {
    ...config.images,
    maxCount: vision ? maxCount : 0,
    maxSize: Math.min(maxSize, maxTotalSize),
  };
  return { upstream: name, model: alias ?? requested, api, images, secrets };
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
