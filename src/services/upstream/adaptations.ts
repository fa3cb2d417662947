// How a request changes after a refusal.
import { isDeepStrictEqual } from "node:util";
import { Effect } from "effect";
import { note } from "../../domain/conversation/context.ts";
import { imagesOf, replaceImages } from "../../domain/conversation/images.ts";
import type { UpstreamError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";
import type { Profile } from "../../domain/protocols/profile.ts";
import type { ModelRequest, Route } from "../../domain/protocols/request.ts";
import { blameImages, type Probe } from "./blame.ts";
import { imageLessonFrom, isImageRefusal } from "./image_lessons.ts";
import { lessonFrom } from "./refusals.ts";
import { CONNECTION_FAILED } from "./transport.ts";
import type { CallOptions } from "./upstream.ts";

const REFUSED_IMAGES_KEPT = 256;
const REFUSED_IMAGE = [note("An image is not shown: the model's server refused it.")];

/** A request that was refused. */
export interface Refused {
  readonly error: UpstreamError;
  readonly sent: ModelRequest;
  readonly route: Route;
  readonly profile: Profile;
  /** Whether an earlier form of it was refused too. */
  readonly again: boolean;
}

/** The change to try next. An empty one means that the refusal may have been chance. */
export const nextLesson = Effect.fnUntraced(function* (
  { error, sent, route, profile, again }: Refused,
  probe: Probe,
): Effect.fn.Return<Partial<Profile> | undefined> {
  if (error.code === CONNECTION_FAILED) return undefined;
  const lesson = lessonFrom(error, profile);
  const urls = sent.context.flatMap(imagesOf).map(({ url }) => url);
  if (lesson !== undefined || !isImageRefusal(error, urls, route.model)) return lesson;
  const change = imageLessonFrom(error, { ...route.images, ...profile.images }, urls);
  if (change) return { images: { ...profile.images, ...change } };

  const refused = yield* blameImages(sent, probe);
  if (
    refused === undefined || refused.some(({ url }) => !url.startsWith("data:"))
  ) return undefined;
  if (refused.length > 0) {
    const digests = [...profile.refusedImages, ...refused.map(({ url }) => digest(url))];
    return { refusedImages: digests.slice(-REFUSED_IMAGES_KEPT) };
  }
  // Each is taken alone, so it is their number, unless the server merely stumbled.
  if (!again) return {};
  return urls.length > 1
    ? { images: { ...profile.images, maxCount: urls.length >> 1 } }
    : undefined;
});

/** Applies what has been learnt of the server's images since the request was routed. */
export const withAcceptedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  route: Route,
  { images, refusedImages }: Profile,
  fitImages: CallOptions["fitImages"],
): Effect.fn.Return<ModelRequest> {
  const limits = { ...route.images, ...images };
  const fitted = isDeepStrictEqual(limits, route.images)
    ? request.context
    : yield* fitImages(request.context, limits);
  const context = refusedImages.length === 0 ? fitted : replaceImages(
    fitted,
    ({ url }) => refusedImages.includes(digest(url)) ? REFUSED_IMAGE : undefined,
  );
  return { ...request, context };
});
