import { Context, Effect, Layer, type Scope, type Stream } from "effect";
import type { ModelContext } from "../../domain/conversation/context.ts";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import { type GatewayError, RequestError, type UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { RequestImageLimits } from "../../domain/media/media.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import { readOverflow } from "../../domain/protocols/overflow.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { quote } from "../../domain/text.ts";
import { Config } from "../config.ts";
import { makeProfiles } from "./adaptations.ts";
import { callModel } from "./call_model.ts";
import { listModels, makeCatalog, survey, type UpstreamHealth } from "./catalog.ts";
import { makeServer, type Server } from "./endpoint.ts";
import { httpTransport, type Transport } from "./transport.ts";
import { makeGauges } from "./window_estimator.ts";

/** A tenant's use of a model. What one tenant's prompts teach reaches no other. */
export interface ModelUse {
  readonly route: Route;
  readonly tenant: string;
}

export interface CallOptions {
  /** When it stops the response, the call and its body must fail with its error. */
  readonly halt: Halt;
  /** Whether to wait out a busy server. The client does that itself until a tool has run. */
  readonly patient: boolean;
  /** Fits the images again, for a server that turns out to take less than `Route` said. */
  readonly fitImages: (
    context: ModelContext,
    limits: RequestImageLimits,
  ) => Effect.Effect<ModelContext>;
}

export interface Model {
  readonly id: string;
  readonly object: "model";
  readonly created: number;
  readonly owned_by: string;
}

/** The model servers. */
export class Upstream extends Context.Tag("sluice/Upstream")<Upstream, {
  readonly route: (model: string) => Effect.Effect<Route, RequestError>;
  /** Succeeds, with the raw body, once the server accepts. Closing the scope aborts the call. */
  readonly call: (
    route: Route,
    request: ModelRequest,
    options: CallOptions,
  ) => Effect.Effect<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope>;
  readonly gauge: (use: ModelUse) => Effect.Effect<ContextWindow>;
  /** The gauge's window without its guesses, which are good to cut to but not to tell a client. */
  readonly window: (use: ModelUse) => Effect.Effect<number | undefined>;
  /** Learns from the input tokens that the server reported for a prompt. */
  readonly measured: (
    use: ModelUse,
    prompt: PromptSize,
    inputTokens: number,
  ) => Effect.Effect<void>;
  /**
   * Learns from a `context_length_exceeded`. Under the gauge that it gives, the same prompt and
   * output do not fit. Retry with that one: `gauge` keeps only what holds for other requests too.
   */
  readonly overflowed: (
    use: ModelUse,
    prompt: PromptSize,
    outputLimit: number | undefined,
    error: UpstreamError,
  ) => Effect.Effect<ContextWindow>;
  readonly models: Effect.Effect<ReadonlyArray<Model>, GatewayError>;
  /** Asks each server how it is. */
  readonly survey: Effect.Effect<ReadonlyArray<UpstreamHealth>>;
}>() {
  /** The configured upstreams, over HTTP. */
  static readonly layer: Layer.Layer<Upstream, never, Config> = Layer.scoped(
    Upstream,
    Effect.flatMap(httpTransport, (transport) => makeUpstream(transport)),
  );
}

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
