// One model call, sent again while that may help. Every retry here comes before the first output,
// so none can repeat output or a tool call.
import {
  Duration,
  Effect,
  Either,
  ExecutionStrategy,
  Exit,
  Schedule,
  Scope,
  type Stream,
} from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { TextCache } from "../../domain/conversation/text_cache.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import { type Adaptation, asWorkaround } from "../../domain/protocols/adaptations.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import type { Adapter, Profile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import {
  isModelOutputError,
  UNREADABLE_OUTPUT_RETRY,
} from "../../domain/protocols/refusals/model_output.ts";
import type { CallObserver } from "../../domain/protocols/upstream_log.ts";
import type { OnWorkaround } from "../../domain/workarounds.ts";
import { type FitImages, withAcceptedImages } from "./adaptation/accepted_images.ts";
import { catchEarlyError, type EarlyHandlers } from "./early_error.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Profiles } from "./adaptation/profiles.ts";
import { makeRefusalReader } from "./adaptation/quoted_text.ts";
import { type AdaptableCall, type Answer, recover, type Refusal } from "./adaptation/recovery.ts";
import type { Base64Writer } from "./request_body.ts";
import { CONNECTION_FAILED, END_OF_BODY, type Read, startingWith, toStream } from "./transport.ts";
import { makeTrial } from "./adaptation/trials.ts";

const BUSY_STATUSES = [429, 502, 503];
const MAX_RETRY_AFTER_SECONDS = 20;

/** Waits twice for a busy server, for as long as it asks or else for 250 ms and then 1 s. */
const WHILE_BUSY = Schedule.identity<UpstreamError>().pipe(
  Schedule.intersect(Schedule.recurs(2)),
  Schedule.whileInput(({ status, retryAfter }) =>
    BUSY_STATUSES.includes(status) && !(Number(retryAfter) > MAX_RETRY_AFTER_SECONDS)
  ),
  Schedule.addDelay(([{ retryAfter }, retries]) => {
    const asked = Number(retryAfter);
    return Number.isNaN(asked) ? Duration.millis(250 * 4 ** retries) : Duration.seconds(asked);
  }),
);

/** A kept-alive socket can close just as it is reused, so that is always worth one more try. */
const ONCE_IF_DISCONNECTED = Schedule.whileInput(
  Schedule.recurs(1),
  ({ code }: UpstreamError) => code === CONNECTION_FAILED,
);

/** How often a model is asked again when its server cannot parse what it wrote. */
const MAX_UNREADABLE_RETRIES = 2;

/**
 * What `Upstream.call` is given beside the request.
 *
 * @example
 * ```ts
 * const untilStopped = (options: ModelCallOptions) => options.halt.await;
 * ```
 */
export interface CallOptions {
  /** When it stops the response, the call and its body must fail with its error. */
  readonly halt: Halt;
  /** Whether to wait out a busy server. The client does that itself until a tool has run. */
  readonly patient: boolean;
  /** Fits the images again, for a server that turns out to take less than `Route` said. */
  readonly fitImages: FitImages;
  /** Whose call it is. What is learnt from a refusal is kept for that tenant. */
  readonly tenant?: string;
  /** @internal Told of each way in which the request was adapted to its server. */
  readonly onAdapted?: OnWorkaround;
  /** @internal Reads the media that the request holds placeholders for. */
  readonly media?: Base64Writer;
  /** @internal */
  readonly texts?: TextCache;
  /** @internal Calls with the same key go to the same replica. */
  readonly routingKey?: string;
  /** @internal */
  readonly observer?: CallObserver;
}

interface Server {
  readonly endpoint: Endpoint;
  readonly profiles: Profiles;
  /** How long the start of a body is held back, in case an error follows. */
  readonly maxHold: Duration.Duration;
}

/** Calls a model, and adapts the request to what its server refuses. */
export const callModel = Effect.fnUntraced(function* (
  { endpoint, profiles, maxHold }: Server,
  route: Route,
  original: ModelRequest,
  { halt, patient, fitImages, onAdapted, observer, tenant = DEFAULT_TENANT }: CallOptions,
): Effect.fn.Return<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope> {
  const { upstream, model } = route;
  const { path, encode, errors } = PROTOCOLS[route.api];
  const scope = yield* Effect.scope;
  const tenantCall = { tenant, request: original };
  // A driver, since a refusal inside the stream comes after the call has returned.
  const backoff = yield* Schedule.driver<unknown, UpstreamError, never>(
    patient ? WHILE_BUSY : ONCE_IF_DISCONNECTED,
  );
  let unreadable = 0;
  const trial = (profile: Profile) => makeTrial(endpoint, route, profile, { halt, maxHold });
  const readRefusal = makeRefusalReader(route, trial);

  /** Sends one request. An HTTP error fails it, and an error before any output goes to `onError`. */
  const send = (request: ModelRequest, adapter: Adapter, early: EarlyHandlers<UpstreamError>) => {
    const target = { upstream, model, ...adapter, onEncoded: observer?.onRequest };
    const sent = endpoint.send(path, encode(request, target), { halt, observer });
    return Effect.map(sent, (body) =>
      catchEarlyError(body, errors, {
        ...early,
        onError: (payload) => early.onError(endpoint.readError(payload)),
      }, maxHold));
  };

  /** Sends the call, and gives the body that `onRefusal` makes if the server refuses it. */
  const start = (
    profile: Profile,
    onRefusal: (refusal: Refusal) => Effect.Effect<Read, GatewayError>,
    onOutput: (adaptations: ReadonlySet<Adaptation>) => void,
  ) => {
    const adaptations = new Set<Adaptation>();
    const adapter = { profile, onAdapted: (name: Adaptation) => void adaptations.add(name) };
    const refused = (error: UpstreamError, request: ModelRequest, isInStream: boolean) => {
      observer?.onError(error);
      return Effect.flatMap(readRefusal({ error, request, profile, isInStream }), onRefusal);
    };
    return Effect.flatMap(
      withAcceptedImages(original, route, adapter, fitImages),
      (request) =>
        send(request, adapter, {
          onError: (error) => refused(error, request, true),
          onOutput: Effect.sync(() => onOutput(adaptations)),
        }).pipe(
          Effect.catchTag("UpstreamError", (error) => refused(error, request, false)),
        ),
    );
  };

  /** Sends the call in a scope of its own, and waits to see whether the server answers. */
  const attemptOnce: AdaptableCall["attempt"] = (profile) =>
    Effect.gen(function* () {
      const own = yield* Scope.fork(scope, ExecutionStrategy.sequential);
      const seen: { refusal?: Refusal; adaptations: ReadonlySet<Adaptation> } = {
        adaptations: new Set(),
      };
      const body = yield* Scope.extend(
        start(
          profile,
          (refusal) => Effect.as(Effect.sync(() => seen.refusal = refusal), END_OF_BODY),
          (adaptations) => seen.adaptations = adaptations,
        ),
        own,
      );
      const pieces = yield* body;
      if (seen.refusal) {
        return yield* Effect.as(Scope.close(own, Exit.void), Either.left(seen.refusal));
      }
      const discard = Scope.close(own, Exit.fail("discarded"));
      return Either.right({
        body: startingWith(pieces, body),
        adaptations: seen.adaptations,
        discard,
      });
    });

  /** Sends a request again as it was, for as long as its error is one that may pass. */
  const retryIfTransient = (refusal: Refusal): ReturnType<AdaptableCall["attempt"]> => {
    const shouldRetry = isModelOutputError(refusal.error, refusal.wording)
      ? Effect.sync(() => ++unreadable <= MAX_UNREADABLE_RETRIES)
      : Effect.raceFirst(Effect.isSuccess(backoff.next(refusal.error)), halt.await);
    return Effect.flatMap(
      shouldRetry,
      (retry) => retry ? attempt(refusal.profile) : Effect.succeed(Either.left(refusal)),
    );
  };
  const attempt: AdaptableCall["attempt"] = (profile) =>
    Effect.flatMap(
      attemptOnce(profile),
      (outcome) =>
        Either.isLeft(outcome) ? retryIfTransient(outcome.left) : Effect.succeed(outcome),
    );

  const call: AdaptableCall = {
    route,
    attempt,
    adaptationsOf: (request, profile) => {
      const names = new Set<Adaptation>();
      encode(request, { upstream, model, profile, onAdapted: (name) => names.add(name) });
      return names;
    },
    trial,
  };

  const report = (adaptations: ReadonlySet<Adaptation>) => {
    for (const name of adaptations) onAdapted?.(asWorkaround(name));
    if (unreadable > 0) onAdapted?.(UNREADABLE_OUTPUT_RETRY);
  };
  const onRefusal = (refusal: Refusal) =>
    retryIfTransient(refusal).pipe(
      Effect.flatMap(Either.match({
        onRight: (answer: Answer) => Effect.succeed({ answer, steps: [] }),
        onLeft: (lasting) => recover(call, lasting),
      })),
      Effect.tap(({ steps }) => profiles.remember(route, tenantCall, steps)),
      Effect.tap(({ answer }) => report(answer.adaptations)),
      Effect.map(({ answer }) => answer.body),
    );

  // The first try does not wait for output, since nearly every request is taken as it is.
  const profile = yield* profiles.get(model, tenantCall);
  const body = yield* start(profile, onRefusal, report);
  // To or from a fallback, an error in place of the first output must fail the call, not its body.
  return toStream(route.fallbacks ?? route.standIn ? startingWith(yield* body, body) : body);
});
