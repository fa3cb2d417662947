import { Context, Deferred, Effect, type Scope, Stream, Tracer } from "effect";
import { type Caller, DEFAULT_TENANT } from "../../domain/caller.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import { asObject } from "../../domain/json.ts";
import { makeOpenResponses } from "../../services/admission/open_responses.ts";
import { Config } from "../../services/config.ts";
import type { Job } from "../job.ts";
import { makeObserver } from "../observe.ts";
import { makeBackground } from "../persist/background.ts";
import { prepare, withSomethingToRead } from "../prepare/mod.ts";
import { type AfterExecute, type PipelineServices, respond } from "../respond.ts";
import { askingToCompact, compactedResponse, countTokens } from "./inspect.ts";
import { batchesOf, checked, type OpenResponse, outcomeOf } from "./open_response.ts";
import type { GatewayService } from "./service.ts";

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

  const admit = (request: unknown, caller: Caller | undefined) =>
    responses.admit(tenantOf(caller)).pipe(
      Effect.flatMap((halt) => prepare(request, halt, caller)),
      // The caller's context goes on top, so that a job gets its scope and not the Layer's.
      Effect.mapInputContext((context: Context.Context<Scope.Scope>) =>
        Context.add(
          Context.merge(services, context),
          Config,
          settingsFor(tenantOf(caller))(settings),
        )
      ),
    );
  const start = (request: unknown, caller: Caller | undefined) =>
    Effect.flatMap(admit(request, caller), withSomethingToRead);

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
  const runInBackground = (request: unknown, caller: Caller | undefined) =>
    Effect.zipRight(responses.accepting, background.start(start(request, caller), run));

  return {
    open: (request, caller) =>
      asObject(request).background === true
        ? runInBackground(request, caller)
        : Effect.flatMap(start(request, caller), run),
    check: (request, caller) => Effect.scoped(Effect.map(admit(request, caller), checked)),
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
