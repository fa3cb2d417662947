// One model call, sent again while that may help. Every retry here comes before the first output,
// so none can repeat output or a tool call.
import { Duration, Effect, Schedule, Scope, Stream } from "effect";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { JsonObject } from "../../domain/json.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import type { Profile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import type { OnWorkaround } from "../../domain/workarounds.ts";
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
  /** Told of each way in which the request was adapted to its server. */
  readonly onAdapted?: OnWorkaround;
}

/** Calls a model, and adapts the request to what its server refuses. */
export const callModel = Effect.fnUntraced(function* (
  { endpoint, profiles }: { readonly endpoint: Endpoint; readonly profiles: Profiles },
  route: Route,
  original: ModelRequest,
  { halt, patient, fitImages }: CallOptions,
): Effect.fn.Return<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope> {
  const { upstream, model } = route;
  const { path, encode, errors } = PROTOCOLS[route.api];
  const scope = yield* Effect.scope;
  const known = yield* profiles.get(model, original.functions.length > 0);
  // A driver, since a refusal inside the stream comes after the call has returned.
  const backoff = yield* Schedule.driver<unknown, UpstreamError, never>(
    patient ? WHILE_BUSY : ONCE_IF_DISCONNECTED,
  );

  /** Sends one request. An HTTP error fails it, and an error before any output goes to `onError`. */
  const send = (request: ModelRequest, profile: Profile, early: EarlyHandlers<UpstreamError>) => {
    const sent = endpoint.send(path, encode(request, { upstream, model, profile }), halt);
    const onError = (payload: JsonObject) => early.onError(endpoint.readError(payload));
    return Effect.map(sent, (body) => catchEarlyError(body, errors, { ...early, onError }));
  };

  const attempt = (tried: ReadonlyArray<Adaptation>): Effect.Effect<Read, GatewayError> => {
    const adapted = tried.reduce((all, one) => ({ ...all, ...one }), {});
    const profile = { ...known, ...adapted };
    // An adaptation is kept only once it has worked, so one odd refusal cannot spoil later requests.
    const onOutput = Object.keys(adapted).length > 0 ? profiles.adapt(model, adapted) : Effect.void;
    return Effect.flatMap(withAcceptedImages(original, route, profile, fitImages), (request) => {
      const onError = (error: UpstreamError) => recover(tried, { error, request, route, profile });
      const sent = Scope.extend(send(request, profile, { onError, onOutput }), scope);
      return Effect.catchTag(sent, "UpstreamError", onError);
    });
  };

  /** Tries again with an adaptation, or else unchanged after a wait, or else gives up. */
  const recover = (tried: ReadonlyArray<Adaptation>, refusal: Refusal) =>
    Effect.gen(function* () {
      const trial: Trial = (request) =>
        send(request, refusal.profile, { onError: Effect.fail, onOutput: Effect.void }).pipe(
          Effect.flatMap((body) => Stream.runDrain(toStream(body))),
          Effect.scoped,
        );
      if (tried.length < MAX_ADAPTATIONS) {
        const adaptation = yield* nextAdaptation(refusal, trial, tried.length === 0);
        if (adaptation) return yield* attempt([...tried, adaptation]);
      }
      const hasWaited = Effect.isSuccess(backoff.next(refusal.error));
      if (yield* Effect.raceFirst(hasWaited, halt.await)) return yield* attempt(tried);
      return yield* Effect.flatMap(nameRejectedTool(refusal, trial), Effect.fail);
    });

  return toStream(yield* attempt([]));
});
