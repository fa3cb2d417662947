// Which upstream serves a model's name for a tenant, and which ones stand in when that is down.
import { Array, Effect } from "effect";
import { isOpenTo } from "../../domain/config/tenants.ts";
import { type GatewayError, RequestError } from "../../domain/errors.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import { quote } from "../../domain/text.ts";
import { listedModel, type Model } from "./catalog.ts";
import type { ModelServer } from "./model_server.ts";

type Servers = ReadonlyArray<ModelServer>;

/** An upstream, and the name that it is asked for. */
export interface Destination {
  readonly server: ModelServer;
  readonly requested: string;
}

export const openTo = (tenant: string, servers: Servers): Servers =>
  servers.filter(({ config }) => isOpenTo(tenant, config));

/** The first of `servers` that serves a name, and then its fallbacks among them, in order. */
export const findDestinations = (
  servers: Servers,
  requested: string,
): Effect.Effect<Array.NonEmptyReadonlyArray<Destination>, RequestError> => {
  const server = servers.find(({ config, serves }) =>
    Object.hasOwn(config.aliases, requested) || serves(requested)
  );
  return server
    ? Effect.succeed(withFallbacks({ server, requested }, servers))
    : modelNotFound(requested, servers);
};

const withFallbacks = (
  first: Destination,
  servers: Servers,
): Array.NonEmptyReadonlyArray<Destination> => {
  const { upstream, model = first.requested } = first.server.config.fallback ?? {};
  const others = servers.filter((server) => server !== first.server);
  const server = others.find(({ name }) => name === upstream);
  return server ? [first, ...withFallbacks({ server, requested: model }, others)] : [first];
};

/** The server's own name for the model. */
export const modelAt = ({ server: { config: { aliases } }, requested }: Destination): string =>
  (Object.hasOwn(aliases, requested) ? aliases[requested] : undefined) ?? requested;

/** The route to the first destination that is not known to be down, or else to the first. */
export const chooseRoute = (
  destinations: Array.NonEmptyReadonlyArray<Destination>,
  tenant: string,
  areFallbacks: boolean,
): Effect.Effect<Route> => {
  const [first] = destinations;
  const chosen = destinations.find(({ server }) => !server.isDown()) ?? first;
  const fallbacks = destinations.slice(destinations.indexOf(chosen) + 1)
    .map(({ server, requested }) => ({ upstream: server.name, model: requested }));
  return Effect.map(routeTo(chosen, tenant), (route) => ({
    ...route,
    ...fallbacks.length > 0 && { fallbacks },
    ...(areFallbacks || chosen !== first) && { standIn: chosen.requested },
  }));
};

/** What a destination can take, as far as the config says and a tenant's calls have shown. */
const routeTo = Effect.fnUntraced(function* (
  destination: Destination,
  tenant: string,
): Effect.fn.Return<Route> {
  const { name, config, secrets, profiles, estimator } = destination.server;
  const { api, vision, repair, startsInReasoning, images, files } = config;
  const model = modelAt(destination);
  const profile = yield* profiles.forRoute(model, tenant);
  const { whole = profile.takesFiles, maxTotalSize, maxPages = Infinity } = files;
  return {
    upstream: name,
    model,
    api,
    repair,
    startsInReasoning,
    secrets,
    contextWindow: yield* estimator.sharedWindow(model),
    formatWithTools: profile.formatWithTools,
    images: {
      ...images,
      maxCount: vision ? images.maxCount : 0,
      maxSize: Math.min(images.maxSize, images.maxTotalSize),
      ...profile.images,
    },
    files: whole ? { maxTotalSize, maxPages, onlyPdf: PROTOCOLS[api].takesOnlyPdf } : undefined,
  };
});

export const modelNotFound = (model: string, servers: Servers): RequestError => {
  const served = servers.map(({ config }) => config)
    .flatMap(({ models, aliases }) => [...models, ...Object.keys(aliases)]);
  const hint = served.length > 0
    ? `The upstreams serve: ${served.join(", ")}.`
    : "No upstream is configured for you.";
  const message = `The requested model ${quote(model)} does not exist. ${hint}`;
  return new RequestError({ code: "model_not_found", param: "model", message });
};

/** Every model that a request can name. A server that is down costs only its own models. */
export const listModels = Effect.fnUntraced(function* (
  servers: Servers,
): Effect.fn.Return<ReadonlyArray<Model>, GatewayError> {
  const [errors, listed] = yield* Effect.partition(servers, served, { concurrency: "unbounded" });
  const configured = servers.flatMap(({ name, config }) =>
    [...config.models.filter((id) => !id.includes("*")), ...Object.keys(config.aliases)]
      .map((id) => listedModel(id, name))
  );
  const byId = Array.groupBy([...listed.flat(), ...configured], ({ id }) => `model:${id}`);
  const models = Object.values(byId).map(Array.headNonEmpty);
  return models.length === 0 && errors[0] ? yield* Effect.fail(errors[0]) : models;
});

const served = ({ models, serves }: ModelServer) =>
  models.pipe(
    Effect.map(Array.filter(({ id }) => serves(id))),
    Effect.map(Array.map(({ window, ...model }): Model => model)),
    Effect.tapError((error) => Effect.logWarning(error.message)),
  );
