import { Effect, type Scope, Stream } from "effect";
import { note } from "../../domain/context.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";
import { imagesOf, replaceImages } from "../../domain/image_count.ts";
import type { ModelRequest } from "../../domain/model_request.ts";
import { backoff } from "./backoff.ts";
import { blameImages, blameTool, type Probe } from "./blame.ts";
import { chatBody } from "./body/chat.ts";
import { responsesBody } from "./body/responses.ts";
import { imageLessonFrom, isImageRefusal } from "./image_lessons.ts";
import { lessonFrom } from "./lessons.ts";
import type { Profile } from "./profile.ts";
import type { Profiles } from "./profiles.ts";
import type { Server } from "./server.ts";
import type { Incoming } from "./transport.ts";
import type { CallOptions, Route } from "./upstream.ts";

const DIALECTS = {
  chat: { path: "chat/completions", body: chatBody },
  responses: { path: "responses", body: responsesBody },
} as const;

/** A server that refuses whatever it is sent must not be asked for ever. */
const MOST_LESSONS = 8;

const REFUSED_IMAGES_KEPT = 256;
const REFUSED_IMAGE = [note("An image is not shown: the model's server refused it.")];

type Accepted = Effect.Effect<Incoming["body"], GatewayError, Scope.Scope>;

/**
 * Calls a model, adapting to what its server refuses. Every retry here comes before the server has
 * accepted, so none can repeat output or a tool call.
 */
export const callModel = (
  { server, profiles }: { readonly server: Server; readonly profiles: Profiles },
  route: Route,
  request: ModelRequest,
  options: CallOptions,
): Accepted =>
  Effect.flatMap(profiles.get(route.model, request.functions.length > 0), (known) => {
    const { path, body } = DIALECTS[route.api];

    const attempt = (learnt: Partial<Profile>, lessons: number): Accepted =>
      Effect.gen(function* () {
        const profile = { ...known, ...learnt };
        const send = (one: ModelRequest) =>
          server.send(path, body(one, route, profile), options.halt);
        const probe: Probe = (one) => Effect.scoped(Effect.flatMap(send(one), Stream.runDrain));
        const sent = yield* withAcceptedImages(request, route, profile, options);

        return yield* send(sent).pipe(
          Effect.retry(backoff(options.patient)),
          // A lesson is kept only once it has worked, so one odd refusal cannot spoil later requests.
          Effect.tap(() => lessons > 0 ? profiles.remember(route.model, learnt) : Effect.void),
          Effect.catchTag("UpstreamError", (error) =>
            Effect.gen(function* () {
              const lesson = lessonFrom(error, profile) ??
                (yield* imageLesson(error, sent, route, profile, probe));
              return lesson !== undefined && lessons < MOST_LESSONS
                ? yield* attempt({ ...learnt, ...lesson }, lessons + 1)
                : yield* Effect.flatMap(blameTool(error, sent, probe), Effect.fail);
            })),
        );
      });
    return attempt({}, 0);
  });

/** Applies what has been learnt of the server's images since the request was routed. */
const withAcceptedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  route: Route,
  { images, refusedImages }: Profile,
  { fitImages }: CallOptions,
) {
  const limits = { ...route.images, ...images };
  const changed = Object.entries(route.images).some(([name, value]) =>
    Reflect.get(limits, name) !== value
  );
  const fitted = changed ? yield* fitImages(request.context, limits) : request.context;
  const context = refusedImages.length === 0
    ? fitted
    : replaceImages(fitted, ({ url }) =>
      refusedImages.includes(digest(url)) ? REFUSED_IMAGE : undefined);
  return { ...request, context };
});

const imageLesson = (
  error: UpstreamError,
  sent: ModelRequest,
  route: Route,
  profile: Profile,
  probe: Probe,
): Effect.Effect<Partial<Profile> | undefined> =>
  Effect.gen(function* () {
    const count = sent.context.flatMap(imagesOf).length;
    if (count === 0 || !isImageRefusal(error)) return undefined;
    const change = imageLessonFrom(error, { ...route.images, ...profile.images }, sent.context);
    if (change) return { images: { ...profile.images, ...change } };

    const refused = yield* blameImages(sent, probe);
    // An address that the server cannot fetch is the client's to mend.
    if (refused.some(({ url }) => !url.startsWith("data:"))) return undefined;
    if (refused.length > 0) {
      const digests = [...profile.refusedImages, ...refused.map(({ url }) => digest(url))];
      return { refusedImages: digests.slice(-REFUSED_IMAGES_KEPT) };
    }
    // Each is taken alone, so it is their number.
    return count > 1 ? { images: { ...profile.images, maxCount: count >> 1 } } : undefined;
  });
