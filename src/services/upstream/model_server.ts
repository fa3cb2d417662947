// One configured upstream: its replicas, and all that has been learnt of them.
import { Array, Duration, Effect, Either, type Scope } from "effect";
import type { UpstreamConfig } from "../../domain/config/schema.ts";
import type { GatewayError } from "../../domain/errors.ts";
import {
  type Catalog,
  fetchModels,
  makeCatalog,
  mergeCatalogs,
  type ModelList,
} from "./catalog.ts";
import { type Endpoint, makeEndpoint } from "./endpoint.ts";
import { makeOllamaCheck, type OllamaCheck } from "./window/ollama_check.ts";
import { makeProfiles, type Profiles } from "./adaptation/profiles.ts";
import { withFailover } from "./replicas/failover.ts";
import { makeReplica, type Replica } from "./replicas/replica.ts";
import { makeSharedLimits } from "./adaptation/shared_limits.ts";
import type { Transport } from "./transport.ts";
import { makeWindowEstimator, type WindowEstimator } from "./window/estimator.ts";

/**
 * How a model server answered just now, when it was asked for its models.
 *
 * @example
 * ```ts
 * const down: UpstreamHealth = { name: "local", millis: 3, models: [], error: "No answer." };
 * ```
 */
export interface UpstreamHealth {
  readonly name: string;
  readonly millis: number;
  /** Those that the config routes to it. */
  readonly models: ReadonlyArray<{ readonly id: string; readonly window?: number }>;
  /** Why it gave no list. With replicas, it is set only if none of them gave one. */
  readonly error?: string;
  /** @internal One for each address, if the config gives a list. */
  readonly replicas?: ReadonlyArray<ReplicaHealth>;
}

/** @internal */
export interface ReplicaHealth extends Pick<UpstreamHealth, "millis" | "error"> {
  readonly url: string;
  readonly isSetAside: boolean;
}

/** @internal */
export interface ModelServer extends Omit<Endpoint, "send"> {
  /** Where one call is sent. Calls with the same `key` go to the same replica. */
  readonly endpointFor: (key: string) => Endpoint;
  /** Whether all of its replicas are set aside. */
  readonly isDown: () => boolean;
  readonly checkPrompts: OllamaCheck["checkPrompts"];
  readonly profiles: Profiles;
  readonly estimator: WindowEstimator;
  /** The list of the replica that gives one first. */
  readonly models: Effect.Effect<ModelList, GatewayError>;
  readonly health: Effect.Effect<UpstreamHealth>;
}

/** @internal */
export const makeModelServer = Effect.fnUntraced(function* (
  name: string,
  config: UpstreamConfig,
  transport: Transport,
  maxHold: Duration.Duration,
): Effect.fn.Return<ModelServer, never, Scope.Scope> {
  const urls = config.replicas ?? Array.of(config.url);
  const endpoints = Array.map(urls, (url) => makeEndpoint(name, { ...config, url }, transport));
  const replicas = yield* Effect.forEach(endpoints, makeReplica);
  const catalogs = yield* Effect.forEach(endpoints, (endpoint) => makeCatalog(endpoint));
  const catalog: Catalog = catalogs.length === 1 ? catalogs[0] : mergeCatalogs(() => {
    // A replica that is set aside would only keep requests waiting.
    const running = catalogs.filter((_, at) => !replicas[at]?.isSetAside);
    return Array.isNonEmptyArray(running) ? running : catalogs;
  });
  const [first] = endpoints;
  // A lone server with nothing behind it gets every call, however it has fared.
  const canFailOver = replicas.length > 1 || config.fallback !== undefined;
  const endpointFor = (key: string): Endpoint =>
    canFailOver ? { ...first, send: withFailover(replicas, key, maxHold) } : first;
  const { checkPrompts, isChecked } = makeOllamaCheck(catalog);
  const sharedLimits = yield* makeSharedLimits(() => endpointFor(name));

  return {
    ...first,
    endpointFor,
    isDown: () => replicas.every(({ isSetAside }) => isSetAside),
    checkPrompts,
    profiles: makeProfiles(first, catalog, sharedLimits),
    estimator: makeWindowEstimator(first, catalog, isChecked),
    models: Effect.raceAll(endpoints.map(fetchModels)),
    health: Effect.map(
      Effect.forEach(replicas, checkReplica, { concurrency: "unbounded" }),
      (checks) => healthOf(first, checks),
    ),
  };
});

interface ReplicaCheck extends ReplicaHealth {
  readonly listed: ModelList;
}

const checkReplica = Effect.fnUntraced(
  function* (replica: Replica): Effect.fn.Return<ReplicaCheck> {
    const [took, list] = yield* Effect.timed(Effect.either(fetchModels(replica.endpoint)));
    const { url, isSetAside } = replica;
    const check = { url, isSetAside, millis: Duration.toMillis(took) };
    return Either.isLeft(list)
      ? { ...check, listed: [], error: list.left.message }
      : { ...check, listed: list.right };
  },
);

const healthOf = (
  { name, config, serves }: Endpoint,
  checks: Array.NonEmptyReadonlyArray<ReplicaCheck>,
): UpstreamHealth => {
  const { millis, listed, error } = checks.find(({ error }) => error === undefined) ?? checks[0];
  return {
    name,
    millis,
    models: listed.filter(({ id }) => serves(id))
      .map(({ id, window }) => ({ id, window: config.contextWindow ?? window })),
    ...error !== undefined && { error },
    ...config.replicas && { replicas: checks.map(({ listed, ...replica }) => replica) },
  };
};
