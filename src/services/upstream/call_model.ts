import { Duration, Effect, Schedule, type Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/model_request.ts";
import { blameTool } from "./blame.ts";
import { chatBody } from "./body/chat.ts";
import { responsesBody } from "./body/responses.ts";
import { lessonFrom } from "./lessons.ts";
import type { Profile } from "./profile.ts";
import type { Profiles } from "./profiles.ts";
import type { Server } from "./server.ts";
import { CONNECTION_FAILED, type Incoming } from "./transport.ts";
import type { CallOptions, Route } from "./upstream.ts";

const DIALECTS = {
  chat: { path: "chat/completions", body: chatBody },
  responses: { path: "responses", body: responsesBody },
} as const;

const RETRIES = 2;
const LONGEST_WAIT = Duration.seconds(20);

type Accepted = Effect.Effect<Incoming["body"], GatewayError, Scope.Scope>;

/**
 * Calls a model, adapting to what its server refuses. Every retry here comes before the server has
 * accepted, so none can repeat output or a tool call.
 */
export const callModel = Effect.fnUntraced(function* (
  server: Server,
  profiles: Profiles,
  route: Route,
  request: ModelRequest,
  { halt, patient }: CallOptions,
) {
  const { path, body } = DIALECTS[route.api];
  const known = yield* profiles.get(route.model, request.functions.length > 0);

  const attempt = (learnt: Partial<Profile>): Accepted => {
    const profile = { ...known, ...learnt };
    const send = (sent: ModelRequest) => server.send(path, body(sent, route, profile), halt);
    return send(request).pipe(
      Effect.retry(backoff(patient)),
      // A lesson is kept only once it has worked, so one odd refusal cannot spoil later requests.
      Effect.tap(() => {
        if (Object.keys(learnt).length > 0) profiles.remember(route.model, learnt);
      }),
      Effect.catchTag("UpstreamError", (error) => {
        const lesson = lessonFrom(error, profile);
        if (lesson !== undefined) return attempt({ ...learnt, ...lesson });
        const probe = (sent: ModelRequest) =>
          Effect.scoped(Effect.flatMap(send(sent), Stream.runDrain));
        return Effect.flatMap(blameTool(error, request, probe), Effect.fail);
      }),
    );
  };
  return yield* attempt({});
});

const backoff = (patient: boolean) =>
  Schedule.identity<GatewayError>().pipe(
    Schedule.intersect(Schedule.recurs(patient ? RETRIES : 1)),
    Schedule.whileOutput(([error]) => isTransient(error, patient)),
    Schedule.addDelay(([error, retries]) =>
      patient ? askedWait(error) ?? Duration.millis(250 * 4 ** retries) : Duration.zero
    ),
  );

const isTransient = (error: GatewayError, patient: boolean): boolean =>
  error._tag === "UpstreamError" &&
  // A kept-alive socket can close just as it is reused, so that is always worth one more try.
  (error.code === CONNECTION_FAILED ||
    (patient && [429, 502, 503].includes(error.status) &&
      Duration.lessThanOrEqualTo(askedWait(error) ?? 0, LONGEST_WAIT)));

const askedWait = (error: GatewayError): Duration.Duration | undefined => {
  const seconds = error._tag === "UpstreamError" ? Number(error.retryAfter) : NaN;
  return Number.isFinite(seconds) ? Duration.seconds(seconds) : undefined;
};
