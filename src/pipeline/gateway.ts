import {
  Chunk,
  Context,
  Deferred,
  Effect,
  identity,
  Layer,
  Option,
  type Scope,
  Stream,
  Tracer,
} from "effect";
import { type Caller, DEFAULT_TENANT } from "../domain/caller.ts";
import type { GatewayConfig } from "../domain/config/schema.ts";
import { asSeenBy } from "../domain/config/tenants.ts";
import type { ConfigError, GatewayError } from "../domain/errors.ts";
import type { ResponseEvent } from "../domain/wire/events.ts";
import type { ResponseRequest } from "../domain/wire/request.ts";
import type { ResponseObject } from "../domain/wire/response.ts";
import { Config } from "../services/config.ts";
import { ImageBudget } from "../services/images/image_budget.ts";
import { InFlight } from "../services/in_flight.ts";
import { McpClients } from "../services/mcp/mcp_clients.ts";
import { Sealer } from "../services/sealer.ts";
import { MediaSpool } from "../services/spool/media_spool.ts";
import { Store } from "../services/store/store.ts";
import { Upstream } from "../services/upstream/upstream.ts";
import { makeOpenResponses } from "./open_responses.ts";
import { prepare } from "./prepare/mod.ts";
import { type AfterExecute, type PipelineServices, respond } from "./respond.ts";

/** A request that has been checked. Nothing runs until its events are read, which is done once. */
export interface OpenResponse {
  readonly request: ResponseRequest;
  /** The types of the request's tools that nothing here can run. */
  readonly ignoredTools: ReadonlyArray<string>;
  /** Fails only before its first event. A later failure ends it with `response.failed`. */
  readonly events: Stream.Stream<ResponseEvent, GatewayError>;
  /** Gives the typed error once `events` has ended with `response.failed`. */
  readonly failure: Effect.Effect<never, GatewayError>;
}

export interface GatewayOptions<Provided, E, R, Needs> {
  /** Replaces any of the default services. It may depend on `Config`. */
  readonly services?: Layer.Layer<Provided, E, R>;
  readonly afterExecute?: AfterExecute<Needs>;
}

/** All that `Gateway.layer` provides. */
export type GatewayServices = Gateway | Config | PipelineServices;

/** Serves Responses API requests. */
export class Gateway extends Context.Tag("sluice/Gateway")<Gateway, {
  /** Checks a request. Closing the scope stops its model call and its tools. */
  readonly open: (
    request: unknown,
    caller?: Caller,
  ) => Effect.Effect<OpenResponse, GatewayError, Scope.Scope>;
  /** Fails once `drain` or `shutdown` has begun. */
  readonly accepting: Effect.Effect<void, GatewayError>;
  /** Refuses new responses, and waits up to `limits.drain` for the open ones to end. */
  readonly drain: Effect.Effect<void>;
  /** Refuses new responses and fails the open ones. The Layer's finalizer does this too. */
  readonly shutdown: Effect.Effect<void>;
}>() {
  /** The gateway and its services. It reads no file and no variable. */
  static layer<Provided = never, E = never, R = never, Needs = never>(
    config: GatewayConfig = {},
    options: GatewayOptions<Provided, E, R, Needs> = {},
  ): Layer.Layer<
    GatewayServices | Provided,
    ConfigError | E,
    Exclude<
      R | Exclude<Exclude<Needs, Sealer>, Provided>,
      Config | Exclude<PipelineServices, Sealer>
    >
  > {
    const replacements = options.services ?? Layer.empty as Layer.Layer<Provided>;
    return Layer.scoped(Gateway, make<Needs>(options.afterExecute ?? identity)).pipe(
      Layer.provideMerge(sealerUnlessReplaced),
      Layer.provideMerge(replacements),
      Layer.provideMerge(defaultServices.pipe(Layer.provideMerge(Config.layer(config)))),
    );
  }

  /** The events of one response, whatever the request's `stream` says. */
  static stream(
    request: ResponseRequest,
    caller?: Caller,
  ): Stream.Stream<ResponseEvent, GatewayError, Gateway> {
    return Stream.unwrapScoped(Effect.map(open(request, caller), ({ events }) => events));
  }

  /** One finished response. A response that fails is an error here. */
  static create(
    request: ResponseRequest,
    caller?: Caller,
  ): Effect.Effect<ResponseObject, GatewayError, Gateway> {
    return Effect.scoped(Effect.gen(function* () {
      const opened = yield* open(request, caller);
      const response = yield* finalResponse(opened);
      return response.status === "failed" ? yield* opened.failure : response;
    }));
  }
}

/** Reads a response's events to their end, and gives what the terminal event held. */
export const finalResponse = (
  { events }: OpenResponse,
): Effect.Effect<ResponseObject, GatewayError> =>
  Stream.runLast(Stream.mapChunks(events, Chunk.takeRight(1))).pipe(
    Effect.flatMap((last) =>
      Option.isSome(last) && "response" in last.value
        ? Effect.succeed(last.value.response)
        : Effect.dieMessage("A response ended with no terminal event.")
    ),
  );

const open = (request: ResponseRequest, caller: Caller | undefined) =>
  Effect.flatMap(Gateway, (gateway) => gateway.open(request, caller));

const defaultServices = Layer.mergeAll(
  Upstream.layer,
  McpClients.layer,
  ImageBudget.layer,
  Store.layer,
  Layer.unwrapEffect(Effect.map(
    Config,
    ({ limits }) => MediaSpool.layer({ maxSize: limits.spoolSize, maxAge: limits.spoolAge }),
  )),
).pipe(Layer.provideMerge(InFlight.layer));

/** It comes after the replacements, since it takes its key from whichever store is in use. */
const sealerUnlessReplaced = Layer.unwrapEffect(Effect.map(
  Effect.serviceOption(Sealer),
  Option.match({ onNone: () => Sealer.layer, onSome: (sealer) => Layer.succeed(Sealer, sealer) }),
));

const make = <Needs>(afterExecute: AfterExecute<Needs>) =>
  Effect.gen(function* () {
    // A response belongs to its caller's trace, not to the one that built the Layer.
    const services = Context.omit(Tracer.ParentSpan)(
      yield* Effect.context<Config | PipelineServices | Needs>(),
    ) as Context.Context<Config | PipelineServices | Needs>;
    const responses = yield* makeOpenResponses(yield* Config);
    yield* Effect.addFinalizer(() => responses.shutdown);
    // The caller's context goes on top, so that a job gets its scope and not the Layer's.
    const withServices = (context: Context.Context<Scope.Scope>) =>
      Context.merge(services, context);

    return Gateway.of({
      open: (request, caller) =>
        responses.admit(caller?.tenant ?? DEFAULT_TENANT).pipe(
          Effect.flatMap((halt) => prepare(request, halt, caller)),
          Effect.updateService(Config, asSeenBy(caller?.tenant ?? DEFAULT_TENANT)),
          Effect.map((job) => ({
            request: job.request,
            ignoredTools: job.tools.ignored,
            events: Stream.provideSomeContext(respond(job, afterExecute), services),
            failure: Deferred.await(job.failure),
          })),
          Effect.mapInputContext(withServices),
        ),
      accepting: responses.accepting,
      drain: responses.drain,
      shutdown: responses.shutdown,
    });
  });
