import { Context, Effect, Layer, Option, Scope, Stream } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { GatewayConfigInput } from "../../domain/config/input.ts";
import type { ConfigError, GatewayError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseRequest } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { Tool } from "../../domain/tools/app/tool.ts";
import type { BeforeCall } from "../../domain/tools/call_policy.ts";
import { InFlight } from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { HistoryCache } from "../../services/history_cache.ts";
import { DocumentReader } from "../../services/media/documents/document_reader.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { Sealer } from "../../services/sealer.ts";
import { CredentialStore } from "../../services/store/credential_store.ts";
import { RecentAnswers } from "../../services/store/recent_answers.ts";
import { RecentResponses } from "../../services/store/recent_responses.ts";
import { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { UsageCounter } from "../../services/usage/counter.ts";
import { RecentCuts } from "../fit_context/recent_cuts.ts";
import type { AfterExecute, PipelineServices } from "../respond.ts";
import { outcomeOf } from "./open_response.ts";
import { type GatewayService, makeGateway } from "./service.ts";

/**
 * The second argument of `Gateway.layer` and of `toWebHandler`.
 *
 * @example
 * ```ts
 * const options: GatewayOptions<Store, never, never, never> = { services: memoryStoreLayer() };
 * ```
 */
export interface GatewayOptions<
  Provided,
  E,
  R,
  Needs,
  Tools extends Tool<unknown> = Tool<Needs>,
  PolicyNeeds = Needs,
> {
  /**
   * Replaces any of the default services. It may use `Config` and the defaults, and so wrap one.
   * Like any Layer it is built once in a graph, so give each gateway its own, or use `Layer.fresh`.
   */
  readonly services?: Layer.Layer<Provided, E, R>;
  /** A stage of your own, which sees each tool result before the model or the client does. */
  readonly afterExecute?: AfterExecute<Needs>;
  /** Tools of your own, which every request is offered beside those of its MCP servers. */
  readonly tools?: ReadonlyArray<Tools>;
  /** Decides for each tool call whether it runs, needs approval, or is refused. */
  readonly beforeCall?: BeforeCall<PolicyNeeds>;
}

/**
 * All the services that `Gateway.layer` provides.
 *
 * @example
 * ```ts
 * const GatewayLive: Layer.Layer<GatewayServices, ConfigError> = Gateway.layer();
 * ```
 */
export type GatewayServices = Gateway | Config | PipelineServices;

/** The services that are there before any replacement is built. */
type Defaults = Config | Exclude<PipelineServices, Sealer>;

/** What an application's code needs, beyond what the gateway itself gives it. */
type Unmet<Needs, Provided> = Exclude<
  Exclude<Exclude<Exclude<Needs, Sealer>, Provided>, Defaults>,
  Scope.Scope
>;

/**
 * Answers Responses API requests inside an Effect program.
 *
 * @example
 * ```ts
 * const response = await Gateway.create({ model: "qwen3", input: "Hello" }).pipe(
 *   Effect.provide(Gateway.layer({ upstreams: { local: { url: "http://127.0.0.1:8000/v1" } } })),
 *   Effect.runPromise,
 * );
 * ```
 */
export class Gateway extends Context.Tag("sluice/Gateway")<Gateway, GatewayService>() {
  /** The gateway and its services. It reads no file and no variable. */
  static layer<
    Provided = never,
    E = never,
    R = never,
    Needs = never,
    Tools extends Tool<unknown> = Tool<Needs>,
    PolicyNeeds = Needs,
  >(
    config: GatewayConfigInput = {},
    options: GatewayOptions<Provided, E, R, Needs, Tools, PolicyNeeds> = {},
  ): Layer.Layer<
    GatewayServices | Provided,
    ConfigError | E,
    Exclude<R, Defaults> | Unmet<Needs | Tool.Requirements<Tools> | PolicyNeeds, Provided>
  > {
    type AllNeeds = Needs | Tool.Requirements<Tools> | PolicyNeeds;
    const replacements = options.services ?? Layer.empty as Layer.Layer<Provided>;
    // The compiler cannot tell that these exclusions are the declared ones in another order.
    const gateway = Layer.scoped(Gateway, makeGateway<unknown>(options)) as Layer.Layer<
      Gateway,
      ConfigError,
      Config | PipelineServices | CredentialStore | Unmet<AllNeeds, Provided>
    >;
    return gateway.pipe(
      // After the replacements, so that they use the store in use and stop before that closes.
      Layer.provideMerge(ownCopy(Layer.merge(CredentialStore.layer, UsageCounter.layer))),
      Layer.provideMerge(Layer.flatMap(replacements, withSealer)),
      Layer.provideMerge(ownCopy(Layer.provideMerge(defaultServices, Config.layer(config)))),
    );
  }

  /** The events of one response, whatever the request's `stream` says. */
  static stream(
    request: ResponseRequest,
    caller?: Caller,
  ): Stream.Stream<ResponseEvent, GatewayError, Gateway> {
    const opened = open({ ...request, stream: true }, caller);
    return Stream.unwrapScoped(Effect.map(opened, ({ events }) => events));
  }

  /** One finished response. A response that fails is an error here. */
  static create(
    request: ResponseRequest,
    caller?: Caller,
  ): Effect.Effect<ResponseObject, GatewayError, Gateway> {
    return Effect.scoped(Effect.flatMap(open(request, caller), outcomeOf));
  }
}

const open = (request: ResponseRequest, caller: Caller | undefined) =>
  Effect.flatMap(Gateway, (gateway) => gateway.open(request, caller));

const defaultServices = Layer.mergeAll(
  Upstream.layer,
  McpClients.layer,
  ImageBudget.layer,
  Store.layer,
  HistoryCache.layer,
  RecentCuts.layer,
  RecentAnswers.layer,
  RecentResponses.layer,
  DocumentReader.layer,
  Layer.unwrapEffect(Effect.map(
    Config,
    ({ limits }) => MediaSpool.layer({ maxSize: limits.spoolSize, maxAge: limits.spoolAge }),
  )),
).pipe(Layer.provideMerge(InFlight.layer));

/**
 * A copy that no other gateway in the graph shares. It is suspended because `provideMerge` uses its
 * Layer twice, and would build a bare `Layer.fresh` each time.
 */
const ownCopy = <A, E, R>(layer: Layer.Layer<A, E, R>) => Layer.suspend(() => Layer.fresh(layer));

/**
 * Adds the default `Sealer`, after the replacements because its key comes from the store in use.
 * One from the surrounding context is kept, unless another gateway has put it there.
 */
const withSealer = <A>(
  replaced: Context.Context<A>,
): Layer.Layer<A | Sealer, never, Config | Store> =>
  Layer.unwrapEffect(Effect.contextWith((outer: Context.Context<never>) => {
    const isNested = Option.isSome(Context.getOption(outer, Gateway));
    const sealer = Context.getOption(isNested ? replaced : Context.merge(outer, replaced), Sealer);
    return Option.isSome(sealer) ? Layer.succeed(Sealer, sealer.value) : ownCopy(Sealer.layer);
  })).pipe(Layer.provideMerge(Layer.succeedContext(replaced)));
