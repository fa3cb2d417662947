// Finds the models of the upstreams that work, and their context windows. It runs no model.
import { Array, Effect, type Scope } from "effect";
import type { Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import {
  type Catalog,
  fetchModels,
  makeCatalog,
  type ModelList,
} from "../../services/upstream/catalog.ts";
import { type Endpoint, makeEndpoint } from "../../services/upstream/endpoint.ts";
import type { Transport } from "../../services/upstream/transport.ts";
import { makeWindowEstimator } from "../../services/upstream/window_estimator.ts";
import type { CheckResult } from "./result.ts";
import {
  isPattern,
  type Listed,
  matchesAny,
  modelsAsFallback,
  type NamedUpstream,
  NOT_FOR_CHAT,
} from "./routes.ts";

/** The result of an upstream's check, by its name. */
export type Checked = (upstream: string) => CheckResult | undefined;

export const listedBy = (checked: Checked): Listed => (name) => checked(name)?.server?.models ?? [];

/**
 * The upstreams whose models can be tried. Each is narrowed to one server that works, and also
 * serves the models that it has as a fallback.
 */
export const workingUpstreams = (
  settings: Settings,
  checked: Checked,
): ReadonlyMap<string, UpstreamConfig> =>
  new Map(
    Object.entries(settings.upstreams).flatMap(([name, config]) => {
      const server = checked(name)?.server;
      if (server === undefined) return [];
      const asFallback = modelsAsFallback(settings, [name, config], listedBy(checked))
        .filter((model) => server.models.length === 0 || server.models.includes(model));
      const models = [...config.models, ...asFallback];
      return [[name, { ...config, url: server.url, replicas: undefined, models }] as const];
    }),
  );

interface FoundModels {
  readonly endpoint: Endpoint;
  readonly catalog: Catalog;
  readonly listed: ModelList;
  readonly configured: ReadonlyArray<string>;
  readonly served: ReadonlyArray<string>;
}

/** The models that an upstream lists, those that its config names, and all that it serves. */
export const findModels = Effect.fnUntraced(
  function* (
    [upstream, settings]: NamedUpstream,
    transport: Transport,
  ): Effect.fn.Return<FoundModels, never, Scope.Scope> {
    const endpoint = makeEndpoint(upstream, settings, transport);
    const listed = yield* Effect.orElseSucceed(fetchModels(endpoint), () => []);
    const configured = [
      ...settings.models.filter((name) => !isPattern(name)),
      ...Object.values(settings.aliases),
    ];
    const served = Array.union(configured, listed.map(({ id }) => id).filter(endpoint.serves));
    return { endpoint, catalog: yield* makeCatalog(endpoint), listed, configured, served };
  },
);

/** A model, or an upstream that names none, and its context window if that is known. */
export interface ModelWindow {
  readonly name: string;
  readonly window: number | undefined;
}

/** Stands for all the models of an upstream that gives no list. */
const configuredWindow = (
  [upstream, settings]: NamedUpstream,
): ModelWindow => ({
  name: `upstreams.${upstream}`,
  window: settings.contextWindow,
});

/** The windows of an upstream's chat models, or of those that are `named`. It runs no model. */
const windowsOf = Effect.fnUntraced(function* (
  upstream: NamedUpstream,
  named: ReadonlyArray<string> | undefined,
  transport: Transport,
): Effect.fn.Return<ReadonlyArray<ModelWindow>, never, Scope.Scope> {
  const { endpoint, catalog, served } = yield* findModels(upstream, transport);
  if (named === undefined && served.length === 0) return [configuredWindow(upstream)];
  const models = named === undefined
    ? served.filter((model) => !NOT_FOR_CHAT.test(model))
    : pickNamed(served, named);
  const { sharedWindow } = makeWindowEstimator(endpoint, catalog, () => false);
  return yield* Effect.forEach(
    models,
    (name) => Effect.map(sharedWindow(name), (window) => ({ name, window })),
  );
}, Effect.scoped);

/** Names and patterns of models, by the name of the upstream that they concern. */
export type NamedModels = ReadonlyMap<string, ReadonlyArray<string>>;

/** The windows of every upstream's models. One that does not work has only what its config says. */
export const findWindows = (
  settings: Settings,
  checked: Checked,
  transport: Transport,
  named?: NamedModels,
): Effect.Effect<ReadonlyArray<ModelWindow>> => {
  const working = workingUpstreams(settings, checked);
  return Effect.forEach(Object.entries(settings.upstreams), ([name, config]) => {
    const narrowed = working.get(name);
    return narrowed
      ? windowsOf([name, narrowed], named?.get(name), transport)
      : Effect.succeed([configuredWindow([name, config])]);
  }).pipe(Effect.map(Array.flatten));
};

/** Each of the names, and the served models that match one of the patterns. */
export const pickNamed = (
  served: ReadonlyArray<string>,
  named: ReadonlyArray<string>,
): ReadonlyArray<string> => {
  const [names, patterns] = Array.partition(named, isPattern);
  return Array.union(names, served.filter((model) => matchesAny(patterns, model)));
};
