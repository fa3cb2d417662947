import { isDeepStrictEqual } from "node:util";
import { Effect } from "effect";
import { changeNote, type ModelContext } from "../../../domain/conversation/context.ts";
import { imageUrls, replaceImages } from "../../../domain/conversation/images.ts";
import { digest } from "../../../domain/ids.ts";
import type { RequestImageLimits } from "../../../domain/media/media.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import type { Adapter } from "../../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";

export type FitImages = (
  context: ModelContext,
  limits: RequestImageLimits,
) => Effect.Effect<ModelContext>;

const REFUSED_IMAGE = [changeNote("An image is not shown: the model's server refused it.")];

/** Applies what has been learnt of the server's images since the request was routed. */
export const withAcceptedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  route: Route,
  { profile: { images, refusedImages }, onAdapted }: Adapter,
  fitImages: FitImages,
): Effect.fn.Return<ModelRequest> {
  let { context } = request;
  const limits = { ...route.images, ...images };
  if (!isDeepStrictEqual(limits, route.images)) {
    context = yield* fitImages(context, limits);
    const isChanged = !isDeepStrictEqual(imageUrls(context), imageUrls(request.context));
    if (isChanged) onAdapted?.("limit_images");
  }
  if (refusedImages.length === 0) return { ...request, context };
  const refused = new Set(refusedImages);
  return {
    ...request,
    context: replaceImages(context, ({ url }) => {
      if (!refused.has(digest(url))) return undefined;
      onAdapted?.("omit_refused_images");
      return REFUSED_IMAGE;
    }),
  };
});
