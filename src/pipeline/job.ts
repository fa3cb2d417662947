// A response in two halves: the prepared request, and the resources that it holds while it runs.
import {
  Cause,
  Deferred,
  Effect,
  ExecutionStrategy,
  Exit,
  Fiber,
  FiberId,
  Predicate,
  Scope,
} from "effect";
import type { ClientProfile } from "../domain/caller.ts";
import type { Limits } from "../domain/config/schema.ts";
import type { ModelContext } from "../domain/conversation/context.ts";
import { limitFiles } from "../domain/conversation/documents.ts";
import type { ApprovalRequest, InputHistory } from "../domain/conversation/history.ts";
import type { TextCache } from "../domain/conversation/text_cache.ts";
import { measureWith } from "../domain/conversation/tokens.ts";
import { pageEdge } from "../domain/documents/parts.ts";
import type { GatewayError, RequestError } from "../domain/errors.ts";
import type { Halt } from "../domain/halt.ts";
import type { Route } from "../domain/protocols/mod.ts";
import type { ResponseOutput } from "../domain/protocols/output_limiter.ts";
import { UpstreamLog } from "../domain/protocols/upstream_log.ts";
import type { ResponseRequest } from "../domain/responses/request.ts";
import type { ResponseObject } from "../domain/responses/response.ts";
import { type FindFullText, type TextBudget, TruncatedTexts } from "../domain/tools/long_text.ts";
import { ReplayBudget } from "../domain/tools/replay_budget.ts";
import type { ResourceLinks } from "../domain/tools/resource_links.ts";
import type { ToolResult } from "../domain/tools/result.ts";
import type { ToolHistory } from "../domain/tools/search/history.ts";
import { type DeclaredTools, hasGatewayTools } from "../domain/tools/toolset.ts";
import { WorkaroundLog } from "../domain/workarounds.ts";
import { scopedReservation } from "../services/admission/in_flight.ts";
import { type EventMeter, eventMeters } from "../services/admission/meters.ts";
import { textCacheOf } from "../services/history_cache.ts";
import type { ImageBudget } from "../services/media/images/image_budget.ts";
import {
  type FindFile,
  type ResponseDocuments,
  responseDocuments,
} from "../services/media/response_documents.ts";
import {
  makeResponseMedia,
  type MediaError,
  type ResponseMedia,
} from "../services/media/response_media.ts";
import type { MediaSpool } from "../services/media/spool/media_spool.ts";
import type { Store } from "../services/store/store.ts";
import type { ToolCallEntry } from "../services/telemetry/tool_log.ts";
import { makeRequestUsage, type RequestUsage } from "../services/usage/request_usage.ts";
import { loadAndFitImages } from "./fit_context/images.ts";
import { drawPages } from "./fit_context/pages.ts";
import { referToFiles } from "./fit_context/placeholders.ts";
import { type CallLog, NO_CALL_LOG } from "./persist/retries/call_log.ts";

/** A checked request, with all that was worked out from it. It is plain data and never changes. */
export interface PreparedRequest {
  /** The response's id. */
  readonly id: string;
  /** In milliseconds. */
  readonly createdAt: number;
  readonly request: ResponseRequest;
  readonly tenant: string;
  readonly route: Route;
  /** Whether the response is kept in the store. */
  readonly stored: boolean;

  /** @internal What the ids of the response and its items have in common. */
  readonly idStem: string;
  /** @internal What media links start with. */
  readonly baseUrl: string;
  /** @internal */
  readonly client: ClientProfile;
  /** @internal */
  readonly limits: Limits;
  /** @internal */
  readonly tools: DeclaredTools;
  /** @internal */
  readonly history: InputHistory;
  /** @internal The calls that the request approves, which run before the model is asked. */
  readonly approved: ReadonlyArray<ApprovalRequest>;
  /** @internal The calls that it answers and that will not run, as they are to be logged. */
  readonly declined: ReadonlyArray<ToolCallEntry>;
  /** @internal The first round's context. Its media is loaded when the job starts. */
  readonly context: ModelContext;
  /** @internal The tools that the conversation has used, also in the turns that a cut has dropped. */
  readonly toolHistory: ToolHistory;
  /** @internal The resources that its results have linked to, also in those turns. */
  readonly links: ResourceLinks;
  /** @internal */
  readonly findFullText: FindFullText;
  /** @internal */
  readonly findFile: FindFile;
  /** @internal The labels of the servers whose listings are already in the conversation. */
  readonly listed: ReadonlySet<string>;
  /** @internal How much text one tool result may put before the model. */
  readonly textBudget: TextBudget;
  /** @internal What to do with the oldest turns when smaller cuts do not make the context fit. */
  readonly whenFull: "summarize" | "drop" | "refuse";
  /** @internal The sequences at which an answer's text ends. */
  readonly stop: ReadonlyArray<string>;
  /** @internal Whether the request asks for a `compaction` item, and no answer. */
  readonly onlyCompacts: boolean;
  /** @internal Prepares the same response for another route. It is set if there is a fallback. */
  readonly prepareFor?: (
    route: Route,
  ) => Effect.Effect<PreparedRequest, MediaError | RequestError, MediaSpool | Store | Scope.Scope>;
}

/** What a response holds while it runs. */
export interface ResponseResources {
  /** Open for as long as the response is. */
  readonly scope: Scope.Scope;
  /** Stops the model and the tools. Interruption would do so too, but would bypass `emit`. */
  readonly halt: Halt;

  /** @internal */
  readonly truncatedTexts: TruncatedTexts;
  /** @internal */
  readonly workarounds: WorkaroundLog;
  /** @internal */
  readonly upstreamLog: UpstreamLog;
  /** @internal The images and files that its contexts refer to. */
  readonly media: ResponseMedia;
  /** @internal */
  readonly texts: TextCache;
  /** @internal */
  readonly documents: ResponseDocuments;
  /** @internal By approval id, what is to be done with a result once `afterExecute` has seen it. */
  readonly approvedResults: Map<string, (result: ToolResult) => Effect.Effect<ToolResult>>;
  /** @internal Keeps a retry of the request from running its calls again. */
  readonly callLog: CallLog;
  /** @internal Set for a retry whose tool has run. It is let through over its tenant's quota. */
  readonly finishesEarlier?: boolean;
  /** @internal */
  readonly usage: RequestUsage;
  /** @internal Makes a meter that bounds the memory which one upstream body may take. */
  readonly newMeter: () => EventMeter;
  /** @internal */
  readonly written: ResponseOutput;
  /** @internal */
  readonly replayBudget: ReplayBudget;
  /** @internal Holds the response as its terminal event gives it. */
  readonly finalResponse: Deferred.Deferred<ResponseObject>;
  /** @internal Holds the typed error of a response that ended in `response.failed`. */
  readonly failure: Deferred.Deferred<never, GatewayError>;
}

/**
 * A response that is running: its prepared request and its resources.
 *
 * @example
 * ```ts
 * const describe = ({ id, tenant, route }: Job) => `${id} for ${tenant} on ${route.model}`;
 * ```
 */
export interface Job extends PreparedRequest, ResponseResources {}

/** @internal Gives a request its resources, which last until the scope closes. */
export const startJob = Effect.fnUntraced(function* (
  prepared: PreparedRequest,
  halt: Halt,
): Effect.fn.Return<
  Job,
  MediaError | RequestError,
  ImageBudget | MediaSpool | Store | Scope.Scope
> {
  const clock = yield* Effect.clock;
  const { tryReserve } = yield* scopedReservation;
  const media = yield* makeResponseMedia(prepared.tenant);
  const { documents, context } = yield* loadMedia(prepared, media);
  const texts = yield* textCacheOf(prepared.tenant);
  measureWith(texts.tokens, context);
  return {
    ...prepared,
    context,
    documents,
    media,
    texts,
    halt,
    truncatedTexts: new TruncatedTexts(hasGatewayTools(prepared.tools), prepared.findFullText),
    workarounds: new WorkaroundLog(),
    upstreamLog: new UpstreamLog(),
    approvedResults: new Map(),
    callLog: NO_CALL_LOG,
    usage: yield* makeRequestUsage(prepared.tenant),
    newMeter: yield* eventMeters,
    written: { textSize: 0, dataSize: 0, tryReserve, now: () => clock.unsafeCurrentTimeMillis() },
    replayBudget: new ReplayBudget(prepared.limits.requestSize, () => heldByClient(prepared)),
    finalResponse: yield* Deferred.make<ResponseObject>(),
    failure: yield* Deferred.make<never, GatewayError>(),
    // A scope of its own, so that what the response holds outlasts whatever reads its events.
    scope: yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential),
  };
});

/** @internal The same running response, with its request as prepared for another route. */
export const restartJob = Effect.fnUntraced(function* (
  job: Job,
  prepared: PreparedRequest,
): Effect.fn.Return<Job, MediaError | RequestError, ImageBudget> {
  // The servers have been listed already, and each listing is known by its binding.
  const { bindings, builtins } = job.tools;
  const findFullText: FindFullText = (id) =>
    Effect.filterOrElse(
      job.truncatedTexts.findFullText(id),
      Predicate.isString,
      () => prepared.findFullText(id),
    );
  return {
    ...job,
    ...prepared,
    ...yield* loadMedia(prepared, job.media),
    tools: { ...prepared.tools, bindings, builtins },
    truncatedTexts: new TruncatedTexts(hasGatewayTools(prepared.tools), findFullText),
  };
});

/** Fits the first context's files, pages and images to the route. */
const loadMedia = Effect.fnUntraced(function* (prepared: PreparedRequest, media: ResponseMedia) {
  const { route: { files, images, contextWindow }, findFile, limits } = prepared;
  const maxEdge = pageEdge(images.maxEdge, contextWindow);
  const documents = responseDocuments({ media, findFile, limits, maxEdge });
  const withFiles = yield* referToFiles(media, limitFiles(prepared.context, files));
  const withPages = yield* drawPages({ media, documents }, withFiles, images);
  return { documents, context: yield* loadAndFitImages(media, withPages, images) };
});

/** What a client may send again. On a WebSocket, that includes the unstored items it inherits. */
const heldByClient = ({ request: { input, ...fields }, stored, history }: PreparedRequest) => [
  fields,
  ...[input ?? []].flat(),
  ...stored ? [] : history.inherited.items.map(({ item }) => item),
];

/** Forks `effect`. The fiber is interrupted if the response is halted or its scope closes. */
export const forkFor = <A, E, R>(
  resources: ResponseResources,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<Forked<A, E>, never, R> =>
  forkUntilHalted(resources, effect).pipe(
    Effect.tap((fiber) => Scope.addFinalizer(resources.scope, stopFiber(fiber))),
    Effect.uninterruptible,
  );

/** Interrupts `effect` if the job is halted, and then fails with the reason. */
export const untilHalted = <A, E, R>(
  resources: ResponseResources,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<A, E | GatewayError, R> =>
  Effect.flatMap(
    Effect.acquireUseRelease(forkUntilHalted(resources, effect), Fiber.await, stopFiber),
    Exit.flatten,
  );

export const stopFiber = (fiber: Fiber.RuntimeFiber<unknown, unknown>): Effect.Effect<unknown> =>
  Effect.suspend(() => fiber.unsafePoll() ? Effect.void : Fiber.interrupt(fiber));

/** The fiber returns its exit, since Effect would log a failure, which may quote a user. */
type Forked<A, E> = Fiber.RuntimeFiber<Exit.Exit<A, E | GatewayError>>;

/** Call this in an uninterruptible region, which must arrange for the fiber to be stopped. */
const forkUntilHalted = <A, E, R>({ halt }: ResponseResources, effect: Effect.Effect<A, E, R>) =>
  Effect.interruptible(effect).pipe(
    Effect.matchCause({
      onSuccess: Exit.succeed,
      onFailure: (cause) =>
        Exit.failCause<E | GatewayError>(
          halt.error && Cause.isInterrupted(cause) ? Cause.fail(halt.error) : cause,
        ),
    }),
    Effect.forkDaemon,
    Effect.map((fiber) => {
      fiber.addObserver(halt.onStop(() => fiber.unsafeInterruptAsFork(FiberId.none)));
      return fiber;
    }),
  );
