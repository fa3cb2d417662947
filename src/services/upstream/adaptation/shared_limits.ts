// The one thing that a refusal can teach for every tenant: how many images a model takes at once.
// A tenant can provoke a refusal, so the limit is shared only if the server states it to a probe
// that holds nothing of any tenant's.
import { Clock, Effect, Either, Queue, type Scope } from "effect";
import type { ImagePart } from "../../../domain/conversation/context.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { startingProfile } from "../../../domain/protocols/profile.ts";
import { statedImageLimits } from "../../../domain/protocols/refusals/images.ts";
import { wordingOf } from "../../../domain/protocols/refusals/wording.ts";
import { type Expiring, expiring, makeBoundedMap, unexpired } from "../cache.ts";
import type { Endpoint } from "../endpoint.ts";
import { makeTrial, tinyRequest } from "./trials.ts";

const LIMIT_TTL = "1 hour";
const PROBE_TIMEOUT = "30 seconds";
const MAX_PROBE_IMAGES = 32;

/** A server may charge for a probe that it does not refuse, so the next one waits this long. */
const PAUSE = "10 minutes";

/** A black square of 64 pixels. Some models refuse an image that is smaller than one patch. */
const BLANK =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAIklEQVR42u3BAQ0AAADCoPdPbQ8HFAAAAAAAAAAAAAAA8G4wQAAB7OHIlwAAAABJRU5ErkJggg==";

export interface SharedLimits {
  /** The most images that a model takes, if a probe has shown that. */
  readonly maxImages: (model: string) => Effect.Effect<number | undefined>;
  /** Has a limit that one tenant met probed in the background, unless another is waiting. */
  readonly propose: (route: Route, maxImages: number) => Effect.Effect<void>;
}

/** Sends one server's probes, one at a time. */
export const makeSharedLimits = Effect.fnUntraced(function* (
  newEndpoint: () => Endpoint,
): Effect.fn.Return<SharedLimits, never, Scope.Scope> {
  const confirmed = makeBoundedMap<Expiring<number>>();
  const proposals = yield* Queue.dropping<readonly [Route, number]>(1);

  const maxImages = (model: string) =>
    Effect.map(Clock.currentTimeMillis, (now) => unexpired(confirmed.get(model), now));

  const checkNext = Effect.gen(function* () {
    const [route, proposed] = yield* Queue.take(proposals);
    if (((yield* maxImages(route.model)) ?? Infinity) <= proposed) return;
    const stated = yield* probe(newEndpoint(), route, proposed + 1);
    if (stated === undefined) return yield* Effect.sleep(PAUSE);
    confirmed.set(route.model, expiring(stated, LIMIT_TTL, yield* Clock.currentTimeMillis));
  });
  yield* Effect.forkScoped(Effect.interruptible(Effect.forever(checkNext)));

  return {
    maxImages,
    propose: (route, proposed) =>
      proposed < MAX_PROBE_IMAGES
        ? Effect.asVoid(Queue.offer(proposals, [route, proposed]))
        : Effect.void,
  };
});

/** The limit that a server states when it is sent `count` blank images. */
const probe = Effect.fnUntraced(function* (endpoint: Endpoint, route: Route, count: number) {
  const { model, images: limits } = route;
  const { profile, url } = endpoint.config;
  const trial = makeTrial(
    endpoint,
    route,
    startingProfile(profile, { model, host: new URL(url).hostname }),
  );
  const urls = Array.from({ length: count }, () => BLANK);
  const images = urls.map((url): ImagePart => ({ _tag: "Image", url }));
  const outcome = yield* trial(tinyRequest({ request: { model } }, ...images)).pipe(
    Effect.timeout(PROBE_TIMEOUT),
    Effect.either,
  );
  return Either.isLeft(outcome) && outcome.left._tag === "UpstreamError"
    ? statedImageLimits(wordingOf(outcome.left, model), { urls, limits })?.maxCount
    : undefined;
});
