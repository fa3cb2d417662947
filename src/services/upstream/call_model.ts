// One model call, sent again while that may help. Every retry here comes before the first output,
// so none can repeat output or a tool call.
import { Duration, Effect, Schedule, Scope, Stream } from "effect";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import type { Profile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import {
  type FitImages,
  nameRejectedTool,
  nextAdaptation,
  type Profiles,
  type Refusal,
  type Trial,
  withAcceptedImages,
} from "./adaptations.ts";
import { catchEarlyError, type EarlyHandlers } from "./early_error.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Adaptation } from "./refusals.ts";
import { CONNECTION_FAILED, type Read, toStream } from "./transport.ts";

/** A server that refuses whatever it is sent must not be asked for ever. */
const MAX_ADAPTATIONS = 8;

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

export interface CallOptions {
  /** When it stops the response, the call and its body must fail with its error. */
  readonly halt: Halt;
  /** Whether to wait out a busy server. The client does that itself until a tool has run. */
  readonly patient: boolean;
  /** Fits the images again, for a server that turns out to take less than `Route` said. */
  readonly fitImages: FitImages;
}

/** What the attempts at one call share. */
interface ModelCall extends CallOptions {
  readonly endpoint: Endpoint;
  readonly profiles: Profiles;
  readonly route: Route;
  readonly request: ModelRequest;
  /** The model's profile when the call began. */
  readonly profile: Profile;
  /** A driver, since a refusal inside the stream comes after the call has returned. */
  readonly backoff: Schedule.ScheduleDriver<unknown, UpstreamError>;
  readonly scope: Scope.Scope;
}

/** Calls a model, and adapts the request to what its server refuses. */
export const callModel = Effect.fnUntraced(function* (
  { endpoint, profiles }: Pick<ModelCall, "endpoint" | "profiles">,
  route: Route,
  request: ModelRequest,
  options: CallOptions,
): Effect.fn.Return<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope> {
  const scope = yield* Effect.scope;
  const profile = yield* profiles.get(route.model, request.functions.length > 0);
  const backoff = yield* Schedule.driver<unknown, UpstreamError, never>(
    options.patient ? WHILE_BUSY : ONCE_IF_DISCONNECTED,
  );
  const call = { ...options, endpoint, profiles, route, request, profile, backoff, scope };
  return toStream(yield* attempt(call, []));
});

const attempt = Effect.fnUntraced(function* (
  call: ModelCall,
  adaptations: ReadonlyArray<Adaptation>,
): Effect.fn.Return<Read, GatewayError> {
  const { route, fitImages, scope } = call;
  const adapted = adaptations.reduce((all, one) => ({ ...all, ...one }), {});
  const profile = { ...call.profile, ...adapted };
  const request = yield* withAcceptedImages(call.request, route, profile, fitImages);
  const onError = (error: UpstreamError) =>
    recover(call, adaptations, { error, request, route, profile });
  return yield* send(call, request, profile, { onError, onOutput: remember(call, adapted) }).pipe(
    Scope.extend(scope),
    Effect.catchTag("UpstreamError", onError),
  );
});

/** Tries again with an adaptation, or else unchanged after a wait, or else gives up. */
const recover = Effect.fnUntraced(function* (
  call: ModelCall,
  adaptations: ReadonlyArray<Adaptation>,
  refusal: Refusal,
): Effect.fn.Return<Read, GatewayError> {
  const trial = trialWith(call, refusal.profile);
  if (adaptations.length < MAX_ADAPTATIONS) {
    const adaptation = yield* nextAdaptation(refusal, trial, adaptations.length === 0);
    if (adaptation) return yield* attempt(call, [...adaptations, adaptation]);
  }
  const hasWaited = Effect.isSuccess(call.backoff.next(refusal.error));
  if (yield* Effect.raceFirst(hasWaited, call.halt.await)) return yield* attempt(call, adaptations);
  return yield* Effect.flatMap(nameRejectedTool(refusal, trial), Effect.fail);
});

/** Sends one request. An HTTP error fails it, and an error before any output goes to `onError`. */
const send = (
  { endpoint, route, halt }: ModelCall,
  request: ModelRequest,
  profile: Profile,
  { onError, onOutput }: EarlyHandlers<UpstreamError>,
) => {
  const { path, encode, errors } = PROTOCOLS[route.api];
  const json = encode(request, { upstream: route.upstream, model: route.model, profile });
  return Effect.map(endpoint.send(path, json, halt), (body) =>
    catchEarlyError(body, errors, {
      onError: (payload) => onError(endpoint.readError(payload)),
      onOutput,
    }));
};

const trialWith = (call: ModelCall, profile: Profile): Trial => (request) =>
  send(call, request, profile, { onError: Effect.fail, onOutput: Effect.void }).pipe(
    Effect.flatMap((body) => Stream.runDrain(toStream(body))),
    Effect.scoped,
  );

/** An adaptation is kept only once it has worked, so one odd refusal cannot spoil later requests. */
const remember = ({ profiles, route }: ModelCall, adaptation: Adaptation) =>
  Object.keys(adaptation).length === 0 ? Effect.void : profiles.adapt(route.model, adaptation);
