// Finds the models of the upstreams that work, and their context windows. It runs no model.
import { Array, Effect } from "effect";
import type { Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import { makeCatalog, type ModelList } from "../../services/upstream/catalog.ts";
import { makeEndpoint } from "../../services/upstream/endpoint.ts";
import type { Transport } from "../../services/upstream/transport.ts";
import { makeWindowEstimator } from "../../services/upstream/window/estimator.ts";
import type { CheckResult } from "./result.ts";
import { isPattern, type Listed, matchesAny, modelsAsFallback, NOT_FOR_CHAT } from "./routes.ts";

/** The result of an upstream's check, by its name. */
export type Checked = (upstream: string) => CheckResult | undefined;

export const listedBy = (checked: Checked): Listed => (name) =>
  checked(name)?.server?.models.map(({ id }) => id) ?? [];

/** An upstream whose models can be tried. */
export interface WorkingUpstream {
  readonly name: string;
  /** Narrowed to one server that works. */
  readonly config: UpstreamConfig;
  /** What that server listed when it was checked. */
  readonly listed: ModelList;
  /** The models that the config names, also those that it is asked for as a fallback. */
  readonly configured: ReadonlyArray<string>;
  /** Those, and the listed ones that match its `models`. */
  readonly served: ReadonlyArray<string>;
}

export const workingUpstreams = (
  settings: Settings,
  checked: Checked,
): ReadonlyArray<WorkingUpstream> =>
  Object.entries(settings.upstreams).flatMap(([name, config]) => {
    const server = checked(name)?.server;
    if (server === undefined) return [];
    const ids = listedBy(checked)(name);
    const asFallback = modelsAsFallback(settings, [name, config], listedBy(checked))
      .filter((model) => ids.length === 0 || ids.includes(model));
    const configured = [
      ...config.models.filter((model) => !isPattern(model)),
      ...asFallback,
      ...Object.values(config.aliases),
    ];
    return [{
      name,
      config: { ...config, url: server.url, replicas: undefined },
      listed: server.models,
      configured,
      served: Array.union(configured, ids.filter((id) => matchesAny(config.models, id))),
    }];
  });

/** A model, or an upstream that names none, and its context window if that is known. */
export interface ModelWindow {
  readonly name: string;
  readonly window: number | undefined;
}

/** Chooses among an upstream's models. `undefined` means that they are not known. */
type ChooseModels = (upstream: WorkingUpstream) => ReadonlyArray<string> | undefined;

const chatModels: ChooseModels = ({ served }) =>
  served.length === 0 ? undefined : served.filter((model) => !NOT_FOR_CHAT.test(model));

/** An upstream that does not work, or whose models are not known, has only its `contextWindow`. */
export const findWindows = (
  settings: Settings,
  working: ReadonlyArray<WorkingUpstream>,
  transport: Transport,
  choose: ChooseModels = chatModels,
): Effect.Effect<ReadonlyArray<ModelWindow>> =>
  Effect.forEach(Object.entries(settings.upstreams), ([name, { contextWindow }]) => {
    const upstream = working.find((one) => one.name === name);
    const models = upstream && choose(upstream);
    return upstream && models
      ? windowsOf(upstream, models, transport)
      : Effect.succeed([{ name: `upstreams.${name}`, window: contextWindow }]);
  }).pipe(Effect.map(Array.flatten));

const windowsOf = Effect.fnUntraced(
  function* (
    { name, config, listed }: WorkingUpstream,
    models: ReadonlyArray<string>,
    transport: Transport,
  ) {
    const endpoint = makeEndpoint(name, config, transport);
    const catalog = yield* makeCatalog(endpoint, Effect.succeed(listed));
    const { sharedWindow } = makeWindowEstimator(endpoint, catalog, () => false);
    return yield* Effect.forEach(
      models,
      (model) =>
        Effect.map(sharedWindow(model), (window): ModelWindow => ({ name: model, window })),
    );
  },
  Effect.scoped,
);
