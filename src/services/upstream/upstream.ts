import { Context, Effect, Layer, type Scope, type Stream } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { EmbeddingRequest } from "../../domain/embeddings.ts";
import { type GatewayError, RequestError, type UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { JsonObject } from "../../domain/json.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { readOverflow } from "../../domain/protocols/refusals/overflow.ts";
import { quote } from "../../domain/text.ts";
import { Config } from "../config.ts";
import { callModel, type CallOptions } from "./call_model.ts";
import {
  checkHealth,
  listModels,
  makeCatalog,
  type Model,
  type UpstreamHealth,
} from "./catalog.ts";
import { relayEmbeddings } from "./embeddings.ts";
import { type Endpoint, makeEndpoint, withMedia } from "./endpoint.ts";
import { makeOllamaCheck } from "./ollama_check.ts";
import { makeProfiles } from "./profiles.ts";
import { makeSharedLimits } from "./shared_limits.ts";
import { httpTransport, type Transport } from "./transport.ts";
import { makeWindowEstimator, type ModelUse, type WindowEstimator } from "./window_estimator.ts";

/**
 * Chooses the server for a model, calls it, and keeps track of its context window.
 *
 * @example
 * ```ts
 * const route = Effect.flatMap(Upstream, (upstream) => upstream.route("qwen3"));
 * ```
 */
export class Upstream extends Context.Tag("sluice/Upstream")<Upstream, {
  /** Chooses the upstream for a requested model, with the image limits that `tenant` has met. */
  readonly route: (model: string, tenant?: string) => Effect.Effect<Route, RequestError>;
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
    halt: Halt,
  ) => Effect.Effect<JsonObject, GatewayError, Scope.Scope>;
  /** Every model that a request can name. */
  readonly models: Effect.Effect<ReadonlyArray<Model>, GatewayError>;
  /** Checks the health of each server, by asking for its models. */
  readonly survey: Effect.Effect<ReadonlyArray<UpstreamHealth>>;
}>() {
  /** The configured upstreams, over HTTP. */
  static readonly layer: Layer.Layer<Upstream, never, Config> = Layer.scoped(
    Upstream,
    Effect.flatMap(httpTransport, (transport) => makeUpstream(transport)),
  );
}

/** The `Upstream` service for the configured servers, reached through `transport`. */
export const makeUpstream = Effect.fnUntraced(function* (
  transport: Transport,
): Effect.fn.Return<Context.Tag.Service<Upstream>, never, Config | Scope.Scope> {
  const settings = yield* Config;
  const maxHold = settings.limits.upstreamSilence;
  const configs = Object.entries(settings.upstreams);
  const endpoints = configs.map(([name, config]) => makeEndpoint(name, config, transport));
  const upstreams = yield* Effect.forEach(
    endpoints,
    Effect.fnUntraced(function* (endpoint) {
      const catalog = yield* makeCatalog(endpoint);
      const { endpointFor, isChecked } = makeOllamaCheck(endpoint, catalog);
      return {
        endpoint,
        endpointFor,
        profiles: makeProfiles(endpoint, catalog, yield* makeSharedLimits(endpoint)),
        estimator: makeWindowEstimator(endpoint, catalog, isChecked),
      };
    }),
  );
  const upstreamOf = (route: Route) =>
    Effect.fromNullable(upstreams.find(({ endpoint }) => endpoint.name === route.upstream));
  const withEstimator = <A>({ route }: ModelUse, f: (of: WindowEstimator) => Effect.Effect<A>) =>
    Effect.flatMap(Effect.orDie(upstreamOf(route)), ({ estimator }) => f(estimator));
  const estimate = (use: ModelUse) => withEstimator(use, (estimator) => estimator.estimate(use));

  return {
    route: Effect.fnUntraced(function* (model, tenant = DEFAULT_TENANT) {
      for (const { endpoint, profiles, estimator } of upstreams) {
        const route = routeTo(endpoint, model);
        if (route === undefined) continue;
        const { images, formatWithTools, takesFiles } = yield* profiles.forRoute(
          route.model,
          tenant,
        );
        return {
          ...route,
          contextWindow: yield* estimator.sharedWindow(route.model),
          formatWithTools,
          images: { ...route.images, ...images },
          files: fileLimits(endpoint, takesFiles),
        };
      }
      return yield* modelNotFound(model, endpoints);
    }),
    call: streamingMedia((route, request, options) =>
      upstreamOf(route).pipe(
        Effect.mapError(() => modelNotFound(route.model, endpoints)),
        Effect.flatMap(({ endpointFor, profiles }) => {
          const endpoint = withMedia(
            endpointFor(options.tenant ?? DEFAULT_TENANT, request),
            options.base64Of,
          );
          return callModel(
            { endpoint, profiles, maxHold },
            route,
            request,
            options,
          );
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
    embed: (request, halt) => {
      for (const endpoint of endpoints) {
        const model = routeTo(endpoint, request.model)?.model;
        if (model !== undefined) {
          return relayEmbeddings(endpoint, { ...request, model }, settings.limits, halt);
        }
      }
      return modelNotFound(request.model, endpoints);
    },
    models: listModels(endpoints),
    survey: Effect.forEach(endpoints, checkHealth, { concurrency: "unbounded" }),
  };
});

type Call = Context.Tag.Service<Upstream>["call"];

/** The function is marked and not the service, since an embedder's wrapper copies its members. */
const streamingCalls = new WeakSet<Call>();

const streamingMedia = (call: Call): Call => {
  streamingCalls.add(call);
  return call;
};

/** @internal Whether a service's requests may hold placeholders for media. */
export const takesPlaceholders = ({ call }: Context.Tag.Service<Upstream>): boolean =>
  streamingCalls.has(call);

function routeTo(endpoint: Endpoint, requested: string): Route | undefined {
  const { name, config, serves, secrets } = endpoint;
  const alias = Object.hasOwn(config.aliases, requested) ? config.aliases[requested] : undefined;
  if (alias === undefined && !serves(requested)) return undefined;
  const { api, vision, repair, startsInReasoning, images: { maxSize, maxTotalSize, maxCount } } =
    config;
  const images = {
    ...config.images,
    maxCount: vision ? maxCount : 0,
    maxSize: Math.min(maxSize, maxTotalSize),
  };
  const model = alias ?? requested;
  return { upstream: name, model, api, images, repair, startsInReasoning, secrets };
}

const fileLimits = ({ config: { api, files } }: Endpoint, byDefault: boolean): Route["files"] => {
  const { whole = byDefault, maxTotalSize, maxPages = Infinity } = files;
  return whole ? { maxTotalSize, maxPages, onlyPdf: PROTOCOLS[api].takesOnlyPdf } : undefined;
};

const modelNotFound = (model: string, endpoints: ReadonlyArray<Endpoint>) => {
  const served = endpoints.map(({ config }) => config)
    .flatMap(({ models, aliases }) => [...models, ...Object.keys(aliases)]);
  const hint = served.length > 0
    ? `The upstreams serve: ${served.join(", ")}.`
    : "No upstream is configured.";
  const message = `The requested model ${quote(model)} does not exist. ${hint}`;
  return new RequestError({ code: "model_not_found", param: "model", message });
};
