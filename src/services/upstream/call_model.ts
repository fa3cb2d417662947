import { Duration, Effect, Scope, Stream } from "effect";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import type { Profile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { quote } from "../../domain/text.ts";
import {
  blameTool,
  nextLesson,
  type Probe,
  type Profiles,
  type Refused,
  withAcceptedImages,
} from "./adaptations.ts";
import { catchEarlyError } from "./early_error.ts";
import type { Server } from "./endpoint.ts";
import { CONNECTION_FAILED } from "./transport.ts";
import type { CallOptions } from "./upstream.ts";

/** A server that refuses whatever it is sent must not be asked for ever. */
const MAX_LESSONS = 8;

type Accepted<R = never> = Effect.fn.Return<
  Stream.Stream<Uint8Array, GatewayError>,
  GatewayError,
  R
>;

/** All that stays the same through the attempts at a call. */
interface Call extends CallOptions {
  readonly server: Server;
  readonly profiles: Profiles;
  readonly route: Route;
  readonly request: ModelRequest;
  readonly known: Profile;
  readonly scope: Scope.Scope;
}

/** What the earlier attempts at a call have led to. */
interface Progress {
  readonly learnt: Partial<Profile>;
  readonly lessons: number;
  readonly retries: number;
}

/**
 * Calls a model, adapting to what its server refuses. Every retry here comes before the first
 * output, so none can repeat output or a tool call.
 */
export const callModel = Effect.fnUntraced(function* (
  { server, profiles }: Pick<Call, "server" | "profiles">,
  route: Route,
  request: ModelRequest,
  options: CallOptions,
): Accepted<Scope.Scope> {
  const scope = yield* Effect.scope;
  const known = yield* profiles.get(route.model, request.functions.length > 0);
  const call = { ...options, server, profiles, route, request, known, scope };
  return yield* attempt(call, { learnt: {}, lessons: 0, retries: 0 });
});

const attempt = Effect.fnUntraced(function* (call: Call, progress: Progress): Accepted {
  const profile = { ...call.known, ...progress.learnt };
  const sent = yield* withAcceptedImages(call.request, call.route, profile, call.fitImages);
  const refused = (error: UpstreamError) => recover(call, progress, { error, sent, profile });
  return yield* Scope.extend(send(call, sent, profile), call.scope).pipe(
    Effect.map((answer) =>
      catchEarlyError(answer, {
        onError: (payload) => Stream.unwrap(refused(call.server.errorIn(payload))),
        onAnswer: keep(call, progress.learnt),
      })
    ),
    Effect.catchTag("UpstreamError", refused),
  );
});

const recover = Effect.fnUntraced(function* (
  call: Call,
  { learnt, lessons, retries }: Progress,
  refusal: Pick<Refused, "error" | "sent" | "profile">,
): Accepted {
  const probe = probeWith(call, refusal.profile);
  const lesson = lessons < MAX_LESSONS &&
    (yield* nextLesson({ ...refusal, route: call.route, again: lessons > 0 }, probe));
  if (lesson) {
    return yield* attempt(call, {
      learnt: { ...learnt, ...lesson },
      lessons: lessons + 1,
      retries,
    });
  }
  const delay = retryDelay(refusal.error, call.patient, retries);
  if (delay === undefined) {
    return yield* Effect.flatMap(blameTool(refusal.error, refusal.sent, probe), Effect.fail);
  }
  yield* Effect.raceFirst(Effect.sleep(delay), call.halt.await);
  return yield* attempt(call, { learnt, lessons, retries: retries + 1 });
});

const send = ({ server, route, halt }: Call, sent: ModelRequest, profile: Profile) => {
  const { path, encode } = PROTOCOLS[route.api];
  return server.send(path, encode(sent, { ...route, profile }), halt);
};

const probeWith = (call: Call, profile: Profile): Probe => (sent) =>
  send(call, sent, profile).pipe(
    Effect.flatMap((answer) =>
      Stream.runDrain(catchEarlyError(answer, {
        onError: (payload) => Stream.fail(call.server.errorIn(payload)),
        onAnswer: Effect.void,
      }))
    ),
    Effect.scoped,
  );

/** A lesson is kept only once it has worked, so one odd refusal cannot spoil later requests. */
const keep = ({ server, profiles, route }: Call, learnt: Partial<Profile>) =>
  Object.keys(learnt).length === 0 ? Effect.void : Effect.zipRight(
    profiles.remember(route.model, learnt),
    Effect.logInfo(
      `Upstream ${quote(server.name)} refused a request for ${quote(route.model)}, and is now ` +
        `sent them with: ${
          JSON.stringify({ ...learnt, refusedImages: learnt.refusedImages?.length })
        }`,
    ),
  );

const RETRIES = 2;
const LONGEST_WAIT_SECONDS = 20;

/**
 * How long to wait before sending a model call again unchanged, if that is worth doing. Only a
 * `patient` caller waits for a server that is busy.
 */
export const retryDelay = (
  { code, status, retryAfter }: UpstreamError,
  patient: boolean,
  retries: number,
): Duration.Duration | undefined => {
  // A kept-alive socket can close just as it is reused, so that is always worth one more try.
  if (!patient) return code === CONNECTION_FAILED && retries === 0 ? Duration.zero : undefined;
  const asked = Number(retryAfter);
  if (retries >= RETRIES || ![429, 502, 503].includes(status) || asked > LONGEST_WAIT_SECONDS) {
    return undefined;
  }
  return Number.isNaN(asked) ? Duration.millis(250 * 4 ** retries) : Duration.seconds(asked);
};
