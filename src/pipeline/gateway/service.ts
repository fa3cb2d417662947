import { Context, Deferred, Effect, type Scope, Stream, Tracer } from "effect";
import { type Caller, DEFAULT_TENANT } from "../../domain/caller.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { asObject, type JsonObject } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { makeOpenResponses } from "../../services/admission/open_responses.ts";
import { Config } from "../../services/config.ts";
import { batchesOf } from "../fusion.ts";
import { type Job, startJob } from "../job.ts";
import { makeObserver } from "../observe.ts";
import { makeBackground } from "../persist/background.ts";
import type { FindUnstored } from "../prepare/history/load.ts";
import { prepare, requireInput } from "../prepare/mod.ts";
import { type AfterExecute, type PipelineServices, respond } from "../respond.ts";
import { askingToCompact, compactedResponse, countTokens } from "./inspect.ts";
import { checked, type CheckedRequest, type OpenResponse, outcomeOf } from "./open_response.ts";

/** What the `Gateway` tag stands for. */
export interface GatewayService {
  /** @internal Checks a request. Closing the scope stops its model call and its tools. */
  readonly open: (
    request: unknown,
    caller?: Caller,
    findUnstored?: FindUnstored,
  ) => Effect.Effect<OpenResponse, GatewayError, Scope.Scope>;
  /** @internal Checks a request whose words are still to come, and runs nothing. */
  readonly check: (
    request: unknown,
    caller?: Caller,
    findUnstored?: FindUnstored,
  ) => Effect.Effect<CheckedRequest, GatewayError>;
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
  /** @internal Fails once `drain` or `shutdown` has begun. */
  readonly accepting: Effect.Effect<void, GatewayError>;
  /** Refuses new responses, and waits up to `limits.drain` for the open ones to end. */
  readonly drain: Effect.Effect<void>;
  /** @internal Refuses new responses and fails the open ones. The Layer's finalizer does this too. */
  readonly shutdown: Effect.Effect<void>;
}

const tenantOf = (caller: Caller | undefined) => caller?.tenant ?? DEFAULT_TENANT;

export const makeGateway = Effect.fnUntraced(function* <Needs>(
  afterExecute: AfterExecute<Needs>,
): Effect.fn.Return<GatewayService, never, Config | PipelineServices | Needs | Scope.Scope> {
  // A response belongs to its caller's trace, not to the one that built the Layer.
  const services = Context.omit(Tracer.ParentSpan)(
    yield* Effect.context<Config | PipelineServices | Needs>(),
  ) as Context.Context<Config | PipelineServices | Needs>;
  const settings = yield* Config;
  const responses = yield* makeOpenResponses(settings);
  // Before the finalizer, so that its responses are failed and not merely interrupted.
  const background = yield* makeBackground;
  yield* Effect.addFinalizer(() => responses.shutdown);

  const admit = (request: unknown, caller?: Caller, findUnstored?: FindUnstored) =>
    responses.admit(tenantOf(caller)).pipe(
      Effect.flatMap((halt) =>
        prepare(request, settingsFor(tenantOf(caller))(settings), caller, findUnstored).pipe(
          Effect.flatMap((prepared) => startJob(prepared, halt)),
        )
      ),
      // The caller's context goes on top, so that a job gets its scope and not the Layer's.
      Effect.mapInputContext((context: Context.Context<Scope.Scope>) =>
        Context.add(
          Context.merge(services, context),
          Config,
          settingsFor(tenantOf(caller))(settings),
        )
      ),
    );
  const start = (request: unknown, caller?: Caller, findUnstored?: FindUnstored) =>
    Effect.tap(admit(request, caller, findUnstored), requireInput);

  const run = (job: Job): Effect.Effect<OpenResponse> =>
    Effect.map(makeObserver(job, settings), (observer) => {
      const events = respond(job, afterExecute, observer);
      const context = Context.add(services, Tracer.ParentSpan, observer.span);
      return {
        ...checked(job),
        events: Stream.provideSomeContext(events, context),
        // A Stream is given its context anew for each effect, and so for each read.
        forEachBatch: (f) => Effect.provide(batchesOf(events)(f), context),
        failure: Deferred.await(job.failure),
      };
    });

  // Once the Layer has closed, nothing would run to be refused.
  const runInBackground = (request: unknown, caller?: Caller, findUnstored?: FindUnstored) =>
    Effect.zipRight(
      responses.accepting,
      background.start(start(request, caller, findUnstored), run),
    );

  return {
    open: (request, caller, findUnstored) =>
      asObject(request).background === true
        ? runInBackground(request, caller, findUnstored)
        : Effect.flatMap(start(request, caller, findUnstored), run),
    check: (request, caller, findUnstored) =>
      Effect.scoped(Effect.map(admit(request, caller, findUnstored), checked)),
    resume: (id, after, caller) => background.resume(tenantOf(caller), id, after),
    cancel: (id, caller) => background.cancel(tenantOf(caller), id),
    compact: Effect.fnUntraced(function* (request, caller) {
      const job = yield* start(askingToCompact(request), caller);
      return compactedResponse(job, yield* outcomeOf(yield* run(job)));
    }, Effect.scoped),
    countTokens: (request, caller) =>
      Effect.flatMap(start(request, caller), countTokens).pipe(
        Effect.scoped,
        Effect.provide(services),
      ),
    accepting: responses.accepting,
    drain: responses.drain,
    shutdown: responses.shutdown,
  };
});
