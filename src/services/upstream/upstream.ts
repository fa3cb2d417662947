import { randomUUID } from "node:crypto";
import { Array, Context, Effect, Equal, Hash, Layer, RcMap, type Scope, type Stream } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { fingerprintOf } from "../../domain/config/fingerprint.ts";
import type { Limits, Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { EmbeddingRequest } from "../../domain/embeddings.ts";
import type { GatewayError, RequestError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { readOverflow } from "../../domain/protocols/refusals/overflow.ts";
import { Config } from "../config.ts";
import { countEmbeddings } from "../usage/embeddings.ts";
import { callModel, type CallOptions } from "./call_model.ts";
import type { Model } from "./catalog.ts";
import { relayEmbeddings } from "./embeddings.ts";
import { withSources } from "./endpoint.ts";
import { makeModelServer, type ModelServer, type UpstreamHealth } from "./model_server.ts";
import {
  chooseRoute,
  findDestinations,
  listModels,
  modelAt,
  modelNotFound,
  openTo,
} from "./routing.ts";
import { httpTransport, type Transport } from "./transport.ts";
import type { ModelUse, WindowEstimator } from "./window/estimator.ts";

// A named interface, since the compiler strips no member from the inferred base of a class.
export interface UpstreamService {
  /** Chooses the upstream for a requested model, with the image limits that `tenant` has met. */
  readonly route: (model: string, tenant?: string) => Effect.Effect<Route, RequestError>;
  /** @internal The route to take when the upstream of this one does not answer, if there is one. */
  readonly fallBack?: (use: ModelUse) => Effect.Effect<Route | undefined>;
  /** Succeeds, with the raw body, once the server accepts. Closing the scope aborts the call. */
  readonly call: (
    route: Route,
    request: ModelRequest,
    options: CallOptions,
  ) => Effect.Effect<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope>;
  /** The best estimate of a model's context window and token scale, to fit prompts to. */
  readonly gauge: (use: ModelUse) => Effect.Effect<ContextWindow>;
  /** The same window without guesses, which are good enough to fit to but not to tell a client. */
  readonly window: (use: ModelUse) => Effect.Effect<number | undefined>;
  /** Learns from the input tokens that the server reported for a prompt. */
  readonly measured: (use: ModelUse, prompt: PromptSize, tokens: number) => Effect.Effect<void>;
  /**
   * Learns from a `context_length_exceeded`, and gives a window in which the same prompt and output
   * do not fit. Retry with that one: `gauge` keeps only what holds for other requests too.
   */
  readonly overflowed: (
    use: ModelUse,
    prompt: PromptSize,
    outputLimit: number | undefined,
    error: UpstreamError,
  ) => Effect.Effect<ContextWindow>;
  /** @internal Whether to wait for a call's usage, since its server may truncate the prompt. */
  readonly mayTruncate?: WindowEstimator["mayTruncate"];
  /** @internal The overflow that the server did not report, if its count of a prompt shows one. */
  readonly findTruncation?: WindowEstimator["findTruncation"];
  /** @internal Learns from a window that was guessed from a refusal, and has proved to mend it. */
  readonly confirmGuess?: WindowEstimator["confirmGuess"];
  /** @internal Relays a request to the server of its model. Without it, there are no embeddings. */
  readonly embed?: (
    request: EmbeddingRequest,
    tenant: string,
    halt: Halt,
  ) => Effect.Effect<JsonObject, GatewayError, Scope.Scope>;
  /** @internal What reaches the configured servers. Without it, only `survey` can check them. */
  readonly transport?: Transport;
  /** Every model that a request can name. */
  readonly models: Effect.Effect<ReadonlyArray<Model>, GatewayError>;
  /** Checks the health of each server, by asking for its models. */
  readonly survey: Effect.Effect<ReadonlyArray<UpstreamHealth>>;
}

/**
 * Chooses the server for a model, calls it, and keeps track of its context window.
 *
 * @example
 * ```ts
 * const route = Effect.flatMap(Upstream, (upstream) => upstream.route("qwen3"));
 * ```
 */
export class Upstream extends Context.Tag("sluice/Upstream")<Upstream, UpstreamService>() {
  /** The configured upstreams, over HTTP. */
  static readonly layer: Layer.Layer<Upstream, never, Config> = Layer.scoped(
    Upstream,
    Effect.flatMap(httpTransport, (transport) => makeUpstream(transport)),
  );
}

/** The `Upstream` service for the configured servers, reached through `transport`. */
export const makeUpstream = (
  transport: Transport,
): Effect.Effect<UpstreamService, never, Config | Scope.Scope> =>
  Effect.flatMap(upstreamsOver(transport), (serviceFor) => Effect.flatMap(Config, serviceFor));

/**
 * @internal Makes the service for one set of settings after another. An upstream whose settings
 * have not changed keeps what has been learnt of it, for as long as any of them is in use.
 */
export const upstreamsOver = Effect.fnUntraced(function* (
  transport: Transport,
): Effect.fn.Return<
  (settings: Settings) => Effect.Effect<UpstreamService, never, Scope.Scope>,
  never,
  Scope.Scope
> {
  const servers = yield* RcMap.make({
    lookup: ({ name, config, limits }: ServerSettings) =>
      makeModelServer(name, config, transport, limits.upstreamSilence),
  });
  return ({ upstreams, limits }) =>
    Effect.map(
      Effect.forEach(
        Object.entries(upstreams),
        ([name, config]) => RcMap.get(servers, new ServerSettings(name, config, limits)),
      ),
      (all) => ({ ...serviceOver(all, limits), transport }),
    );
});

/** All that a `ModelServer` is made from, compared by value. */
class ServerSettings implements Equal.Equal {
  readonly name: string;
  readonly config: UpstreamConfig;
  readonly limits: Limits;
  readonly #text: string;

  constructor(name: string, config: UpstreamConfig, limits: Limits) {
    this.name = name;
    this.config = config;
    this.limits = limits;
    this.#text = fingerprintOf([name, config, limits.upstreamSilence]);
  }

  [Equal.symbol](other: Equal.Equal): boolean {
    return other instanceof ServerSettings && other.#text === this.#text;
  }

  [Hash.symbol](): number {
    return Hash.string(this.#text);
  }
}

/** Who asks for `models` or `survey`, which were released without an argument for that. */
class Asker extends Context.Reference<Asker>()("sluice/Asker", {
  defaultValue: (): string | undefined => undefined,
}) {}

/** @internal Limits `models` and `survey` to the upstreams that a tenant may use. */
export const asTenant =
  (tenant: string) => <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
    Effect.provideService(effect, Asker, tenant);

const serviceOver = (servers: ReadonlyArray<ModelServer>, limits: Limits): UpstreamService => {
  const visible = Effect.map(
    Asker,
    (tenant) => tenant === undefined ? servers : openTo(tenant, servers),
  );
  const serverNamed = (upstream: string) =>
    Effect.fromNullable(servers.find(({ name }) => name === upstream));
  const withEstimator = <A>({ route }: ModelUse, f: (of: WindowEstimator) => Effect.Effect<A>) =>
    Effect.flatMap(Effect.orDie(serverNamed(route.upstream)), ({ estimator }) => f(estimator));
  const estimate = (use: ModelUse) => withEstimator(use, (estimator) => estimator.estimate(use));

  return {
    route: (model, tenant = DEFAULT_TENANT) =>
      Effect.flatMap(
        findDestinations(openTo(tenant, servers), model),
        (destinations) => chooseRoute(destinations, tenant, false),
      ),
    fallBack: ({ route: { fallbacks = [] }, tenant }) => {
      const destinations = fallbacks.flatMap(({ upstream, model }) =>
        servers.filter(({ name }) => name === upstream).map((server) => ({
          server,
          requested: model,
        }))
      );
      return Array.isNonEmptyArray(destinations)
        ? chooseRoute(destinations, tenant, true)
        : Effect.succeed(undefined);
    },
    call: streamingMedia((route, request, options) =>
      serverNamed(route.upstream).pipe(
        Effect.mapError(() => modelNotFound(route.model, servers)),
        Effect.flatMap(({ endpointFor, checkPrompts, profiles }) => {
          const { tenant = DEFAULT_TENANT, routingKey = randomUUID() } = options;
          const unchecked = withSources(endpointFor(routingKey), options);
          const endpoint = checkPrompts(unchecked, { tenant, request });
          const maxHold = limits.upstreamSilence;
          return callModel({ endpoint, profiles, maxHold }, route, request, options);
        }),
      )
    ),
    gauge: (use) => Effect.map(estimate(use), ({ window, scale }) => ({ window, scale })),
    window: (use) => Effect.map(estimate(use), ({ knownWindow }) => knownWindow),
    measured: (use, prompt, tokens) =>
      withEstimator(use, (estimator) => estimator.recordUsage(use, prompt, tokens)),
    overflowed: (use, prompt, output = 0, { message, overflow = readOverflow(message) }) =>
      withEstimator(use, (estimator) => estimator.recordOverflow(use, prompt, output, overflow)),
    mayTruncate: (use, prompt, isStreamed) =>
      withEstimator(use, (estimator) => estimator.mayTruncate(use, prompt, isStreamed)),
    findTruncation: (use, prompt, tokens, recount) =>
      withEstimator(use, (estimator) => estimator.findTruncation(use, prompt, tokens, recount)),
    confirmGuess: (use, guess) =>
      withEstimator(use, (estimator) => estimator.confirmGuess(use, guess)),
    // No fallback is used, since another model's vectors cannot be compared with this one's.
    embed: (request, tenant, halt) =>
      Effect.flatMap(findDestinations(openTo(tenant, servers), request.model), ([destination]) => {
        const { name: upstream, endpointFor } = destination.server;
        const body = { ...request, model: modelAt(destination) };
        const answer = relayEmbeddings(endpointFor(randomUUID()), body, limits, halt);
        return countEmbeddings(answer, { tenant, upstream, model: body.model }, request.input);
      }),
    models: Effect.flatMap(visible, listModels),
    survey: Effect.flatMap(
      visible,
      Effect.forEach(({ health }) => health, { concurrency: "unbounded" }),
    ),
  };
};

type Call = UpstreamService["call"];

/** The function is marked and not the service, since an embedder's wrapper copies its members. */
const streamingCalls = new WeakSet<Call>();

const streamingMedia = (call: Call): Call => {
  streamingCalls.add(call);
  return call;
};

/** @internal Whether a service's requests may hold placeholders for media. */
export const takesPlaceholders = ({ call }: UpstreamService): boolean => streamingCalls.has(call);
