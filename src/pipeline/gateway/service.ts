import { Context, Deferred, Effect, identity, Scope, Stream, Tracer } from "effect";
import {
  type ApiCaller,
  ATTACH_HEADER,
  type Caller,
  DEFAULT_TENANT,
  wantsAttached,
} from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { limitsOf, settingsFor } from "../../domain/config/tenants.ts";
import { EmbeddingRequest, embeddingsFor } from "../../domain/embeddings.ts";
import { type ConfigError, type GatewayError, notFound } from "../../domain/errors.ts";
import { lowerCaseNames } from "../../domain/headers.ts";
import { asObject, type JsonObject, withoutEmpty } from "../../domain/json.ts";
import { decodeField } from "../../domain/responses/decode_field.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { type AppTools, groupTools } from "../../domain/tools/app/groups.ts";
import type { Tool } from "../../domain/tools/app/tool.ts";
import type { BeforeCall } from "../../domain/tools/call_policy.ts";
import { versionsOf } from "../../domain/tools/server_version.ts";
import { chargeTo, InFlight } from "../../services/admission/in_flight.ts";
import { makeOpenResponses } from "../../services/admission/open_responses.ts";
import { Config, latestConfig } from "../../services/config.ts";
import { HistoryCache } from "../../services/history_cache.ts";
import { DocumentReader } from "../../services/media/documents/document_reader.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { UsesPlaceholders } from "../../services/media/response_media.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { Sealer } from "../../services/sealer.ts";
import { RequestSnapshot } from "../../services/snapshots.ts";
import { CredentialStore } from "../../services/store/credential_store.ts";
import { RecentAnswers } from "../../services/store/recent_answers.ts";
import { RecentResponses } from "../../services/store/recent_responses.ts";
import { Store } from "../../services/store/store.ts";
import { makeWorkaroundReporter } from "../../services/telemetry/workarounds.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { makeOutages, Outages } from "../../services/tools/mcp/outages.ts";
import { ServerVersions } from "../../services/tools/mcp/server_versions.ts";
import { takesPlaceholders, Upstream } from "../../services/upstream/upstream.ts";
import { UsageCounter } from "../../services/usage/counter.ts";
import { RecentCuts } from "../fit_context/recent_cuts.ts";
import { promptSize, realTokens } from "../fit_context/window.ts";
import { batchesOf } from "../fusion.ts";
import { type Job, startJob } from "../job.ts";
import { listServers } from "../loop/listings.ts";
import { makeObserver } from "../observe/mod.ts";
import { makeBackground } from "../persist/background.ts";
import { Leases, makeLeases } from "../persist/leases.ts";
import { makeRetries } from "../persist/retries/mod.ts";
import type { FindUnstored } from "../prepare/history/load.ts";
import { type EarlierAttempt, prepare } from "../prepare/mod.ts";
import { requireInput } from "../prepare/request.ts";
import { type AfterExecute, type PipelineServices, respond } from "../respond.ts";
import { firstState, modelRequestOf, planRound } from "../round.ts";
import { compactedResponse, loadUserMessages, toCompactionRequest } from "./compaction.ts";
import {
  type CheckedRequest,
  type OpenResponse,
  outcomeOf,
  toCheckedRequest,
} from "./open_response.ts";

/** What a transport adds to a request. */
interface OpenOptions {
  readonly findUnstored?: FindUnstored;
  /** A WebSocket message's `stream_id`. */
  readonly lane?: string;
  /** Run every few seconds while the request waits for an earlier attempt of itself. */
  readonly whileWaiting?: Effect.Effect<void>;
  /** The request before a transport added what it remembers. A repeat is known by this. */
  readonly asSent?: JsonObject;
}

type OpenArguments = [request: unknown, caller?: ApiCaller, options?: OpenOptions];

/** What the `Gateway` tag stands for. */
export interface GatewayService {
  /** @internal Checks a request. Closing the scope stops its model call and its tools. */
  readonly open: (...args: OpenArguments) => Effect.Effect<OpenResponse, GatewayError, Scope.Scope>;
  /** @internal Checks a request, whose input may be empty, and runs nothing. */
  readonly check: (...args: OpenArguments) => Effect.Effect<CheckedRequest, GatewayError>;
  /** The events of a background response after a `sequence_number`, and then live to its end. */
  readonly resume: (
    id: string,
    after: number,
    caller?: Caller,
  ) => Effect.Effect<Stream.Stream<ResponseEvent, GatewayError>, GatewayError>;
  /** Stops a background response, and gives it as it ended. */
  readonly cancel: (id: string, caller?: Caller) => Effect.Effect<ResponseObject, GatewayError>;
  /** Answers as `POST /v1/responses/compact` does. */
  readonly compact: (request: unknown, caller?: Caller) => Effect.Effect<JsonObject, GatewayError>;
  /** Estimates the tokens of a request's prompt. */
  readonly countTokens: (request: unknown, caller?: Caller) => Effect.Effect<number, GatewayError>;
  /** @internal Answers as `POST /v1/embeddings` does. It counts as a response until the scope closes. */
  readonly embed: (
    request: unknown,
    caller?: Caller,
  ) => Effect.Effect<JsonObject, GatewayError, Scope.Scope>;
  /** @internal The gateway's own services, which take precedence over those of a caller. */
  readonly services: Context.Context<PipelineServices>;
  /** @internal */
  readonly appTools: AppTools;
  /** @internal Fails once `drain` or `shutdown` has begun. */
  readonly accepting: Effect.Effect<void, GatewayError>;
  /** Refuses new responses, and waits up to `limits.drain` for the open ones to end. */
  readonly drain: Effect.Effect<void>;
  /** @internal Refuses new responses and fails the open ones, as closing the Layer does. */
  readonly shutdown: Effect.Effect<void>;
}

const tenantOf = (caller: Caller | undefined) => caller?.tenant ?? DEFAULT_TENANT;

const pickServices = Context.pick(Upstream, McpClients, ImageBudget, MediaSpool, Store, Sealer);

/** The application's own code. */
interface Extensions<Needs> {
  readonly afterExecute?: AfterExecute<Needs>;
  readonly beforeCall?: BeforeCall<Needs>;
  readonly tools?: ReadonlyArray<Tool<Needs>>;
}

/** @internal */
export const makeGateway = Effect.fnUntraced(function* <Needs>(
  { afterExecute = identity, beforeCall, tools = [] }: Extensions<Needs>,
): Effect.fn.Return<
  GatewayService,
  ConfigError,
  Config | PipelineServices | CredentialStore | Needs | Scope.Scope
> {
  type Services = Config | PipelineServices | Needs | Scope.Scope;
  const responses = yield* makeOpenResponses(yield* latestConfig);
  const servers = yield* ServerVersions;
  // Made before the finalizer, so that shutdown fails its responses and does not interrupt them.
  const leases = yield* makeLeases(yield* Store);
  const background = yield* makeBackground;
  const openOnce = yield* makeRetries(background, responses.accepting);
  yield* Effect.addFinalizer(() => responses.shutdown);

  // A response belongs to its caller's trace, not to the one that built the Layer.
  const atStartUp = Context.omit(Tracer.ParentSpan)(yield* Effect.context<never>());
  const services = pickServices(yield* Effect.context<PipelineServices>()).pipe(
    Context.add(RecentAnswers, yield* RecentAnswers),
    Context.add(RecentResponses, yield* RecentResponses),
    Context.add(CredentialStore, yield* CredentialStore),
    Context.add(UsageCounter, yield* UsageCounter),
  );
  const own = services.pipe(
    Context.add(Config, yield* Config),
    Context.add(InFlight, yield* InFlight),
    Context.add(HistoryCache, yield* HistoryCache),
    Context.add(RecentCuts, yield* RecentCuts),
    Context.add(DocumentReader, yield* DocumentReader),
    Context.add(UsesPlaceholders, afterExecute === identity && takesPlaceholders(yield* Upstream)),
    Context.add(Leases, leases),
    Context.add(Outages, yield* makeOutages),
  );

  /**
   * A service is looked up in the request's snapshot, then among the gateway's own, then the
   * caller's, then those of start-up.
   */
  const inGateway = <A, E>(effect: Effect.Effect<A, E, Services>, caller: Caller | undefined) =>
    Effect.mapInputContext(
      chargeTo(tenantOf(caller))(effect),
      (callerContext: Context.Context<Scope.Scope>) =>
        Context.mergeAll(
          atStartUp,
          callerContext,
          own,
          Context.get(callerContext, RequestSnapshot).services,
        ) as Context.Context<Services>,
    );

  /** Gives a tool or the policy the services of start-up, unless its request has its own. */
  const withServices =
    <Args extends ReadonlyArray<unknown>, A, E>(f: (...args: Args) => Effect.Effect<A, E, Needs>) =>
    (...args: Args) =>
      Effect.mapInputContext(
        f(...args),
        (ofRequest: Context.Context<Scope.Scope>) =>
          Context.merge(atStartUp, ofRequest) as Context.Context<Services>,
      );
  const appTools = yield* groupTools(tools, yield* Config, withServices);
  const policy = beforeCall && withServices(beforeCall);

  /** A job that `replaces` another takes its place among the open responses. */
  const admit = Effect.fnUntraced(function* (
    [request, caller, { findUnstored } = {}]: OpenArguments,
    earlier?: EarlierAttempt,
    replaces?: Job,
  ) {
    const tenant = tenantOf(caller);
    const halt = replaces?.halt ?? (yield* responses.admit(tenant));
    const setup = { settings: settingsFor(tenant)(yield* Config), appTools };
    const prepared = yield* prepare(request, setup, caller, findUnstored, earlier);
    yield* servers.hold(versionsOf(prepared.tools.bindings));
    return yield* startJob(prepared, halt);
  });
  const start = (...args: Parameters<typeof admit>) => Effect.tap(admit(...args), requireInput);

  const checkQuota = (tenant: string) =>
    Effect.flatMap(
      Effect.all([UsageCounter, Config]),
      ([counter, settings]) => counter.checkQuota(tenant, limitsOf(settings, tenant).tokensPerDay),
    );

  const reportWorkarounds = makeWorkaroundReporter();
  const run = Effect.fnUntraced(function* (job: Job) {
    if (!job.finishesEarlier) yield* checkQuota(job.tenant);
    const observer = yield* makeObserver(job, yield* Config, reportWorkarounds);
    const events = respond(job, { afterExecute, policy }, observer);
    // With the job's scope, whatever `afterExecute` acquires is released when the response ends.
    const context = (yield* Effect.context<Services>()).pipe(
      Context.add(Tracer.ParentSpan, observer.span),
      Context.add(Scope.Scope, job.scope),
    );
    return {
      ...toCheckedRequest(job),
      events: Stream.provideSomeContext(events, context),
      // A Stream provides its context again for each read. This provides it once.
      forEachBatch: (f) => Effect.provide(batchesOf(events)(f), context),
      failure: Deferred.await(job.failure),
    } satisfies OpenResponse;
  });

  const open = (args: OpenArguments, settings: Settings) => {
    const [request, caller, { lane, whileWaiting, asSent } = {}] = args;
    const body = asSent ?? request;
    const tenant = tenantOf(caller);
    const headers = lowerCaseNames(caller?.headers ?? {});
    // Requests that differ in any of these are not repeats of each other.
    const beside = withoutEmpty({
      input: caller?.resend?.input,
      stream_id: lane,
      stop_sequences: caller?.stop?.length ? caller.stop : undefined,
      // An application's code may act for whoever is signed in, as a server with `forwardHeaders` does.
      authorization: tools.length > 0 || beforeCall ? headers.authorization : undefined,
      [ATTACH_HEADER]: wantsAttached(headers) ? undefined : false,
    });
    return openOnce<Services>({
      body: Object.keys(beside).length === 0 ? body : { ...asObject(body), ...beside },
      tenant,
      headers,
      settings: settingsFor(tenant)(settings),
      start: (earlier, replaces) => start(args, earlier, replaces),
      run,
      whileWaiting,
      roundsSeen: caller?.resend?.roundsSeen,
    });
  };

  return {
    open: (...args) =>
      inGateway(Effect.flatMap(Config, (settings) => open(args, settings)), args[1]),
    check: (...args) =>
      Effect.scoped(inGateway(Effect.map(admit(args), toCheckedRequest), args[1])),
    resume: (id, after, caller) =>
      Effect.scoped(inGateway(background.resume(tenantOf(caller), id, after), caller)),
    cancel: (id, caller) =>
      Effect.scoped(inGateway(background.cancel(tenantOf(caller), id), caller)),
    compact: Effect.fnUntraced(
      function* (request, caller) {
        const job = yield* start([toCompactionRequest(request), caller]);
        const messages = yield* loadUserMessages(job);
        return compactedResponse(messages, yield* outcomeOf(yield* run(job)));
      },
      (effect, _request, caller) => inGateway(effect, caller),
      Effect.scoped,
    ),
    countTokens: (request, caller) =>
      Effect.scoped(inGateway(Effect.flatMap(start([request, caller]), countTokens), caller)),
    embed: Effect.fnUntraced(
      function* (body, caller) {
        const request = yield* decodeField(EmbeddingRequest, body, []);
        const { embed } = yield* Upstream;
        if (embed === undefined) {
          return yield* notFound("This gateway's upstream has no embeddings.");
        }
        const tenant = tenantOf(caller);
        yield* checkQuota(tenant);
        return embeddingsFor(
          request,
          yield* embed(request, tenant, yield* responses.admit(tenant)),
        );
      },
      (effect, _body, caller) => inGateway(effect, caller),
    ),
    services,
    appTools,
    accepting: responses.accepting,
    drain: responses.drain,
    shutdown: responses.shutdown,
  };
});

/** Estimates the tokens of a response's first prompt, before any new cut. */
const countTokens = Effect.fnUntraced(function* (job: Job) {
  const listings = yield* listServers(job);
  const contextWindow = yield* (yield* Upstream).gauge(job);
  const round = yield* planRound(job, firstState(job), listings, contextWindow);
  return realTokens(promptSize(modelRequestOf(round)), contextWindow);
});
