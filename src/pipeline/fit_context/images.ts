// Loads a context's images and fits them to an upstream's limits.
import { Effect } from "effect";
import {
  type ImagePart,
  type ModelContext,
  note,
  type Part,
} from "../../domain/conversation/context.ts";
import { imagesOf, limitImages, replaceImages } from "../../domain/conversation/images.ts";
import type { StoreError } from "../../domain/errors.ts";
import { decodeBase64 } from "../../domain/media/base64.ts";
import { dataUrl, mediaIdOfMarker, type RequestImageLimits } from "../../domain/media/media.ts";
import { fittedImageParts } from "../../domain/tools/views.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { readMedia } from "../../services/media/read.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";

/**
 * Fits every image that a context holds as a data URL, and then their number and total size. An
 * image at any other URL is for the upstream to fetch, and only counts.
 */
export const fitImages = Effect.fnUntraced(function* (
  context: ModelContext,
  limits: RequestImageLimits,
): Effect.fn.Return<ModelContext, never, ImageBudget> {
  // The count is limited first, so that no work is spent on images that will not be sent.
  const newest = limitImages(context, { ...limits, maxTotalSize: Infinity });
  const fitted = new Map<ImagePart, ReadonlyArray<Part>>();
  for (const entry of newest) {
    const inline = imagesOf(entry).filter(isInline);
    if (inline.length === 0) continue;
    // The images of one message or result share a decode allowance.
    const sources = inline.map(({ url }) => decodeBase64(url) ?? new Uint8Array());
    const fits = yield* (yield* ImageBudget).fit(sources, limits);
    for (const [i, image] of inline.entries()) {
      const fit = fits[i];
      const parts = fit?._tag === "Fitted"
        ? fittedImageParts("The next image", fit.images, fit.change, image.detail)
        : notShown(sources[i]?.length ? fit?.reason ?? "" : "it is not valid base64");
      fitted.set(image, parts);
    }
  }
  if (fitted.size === 0) return newest;
  return limitImages(replaceImages(newest, (image) => fitted.get(image)), limits);
});

/** Clients also send bare base64, which no upstream takes. */
const isInline = ({ url }: ImagePart) => /^data:/i.test(url) || !url.slice(0, 32).includes(":");

const notShown = (reason: string) => [note(`An image is not shown: ${reason}.`)];

const EXPIRED = [note("An image was shown here, and is no longer kept.")];

/** Fetches the images behind a context's markers, but only the newest, which can still be sent. */
export const loadImages = Effect.fnUntraced(function* (
  tenant: string,
  context: ModelContext,
  maxCount: number,
): Effect.fn.Return<ModelContext, StoreError, MediaSpool | Store> {
  const newest = limitImages(context, { maxCount, maxTotalSize: Infinity });
  const ids = newest.flatMap(imagesOf).flatMap(({ url }) => mediaIdOfMarker(url) ?? []);
  if (ids.length === 0) return newest;
  const found = yield* readMedia(tenant, ids);
  return replaceImages(newest, (image) => {
    const id = mediaIdOfMarker(image.url);
    if (id === undefined) return undefined;
    const media = found.get(id);
    return media ? [{ ...image, url: dataUrl(media.mimeType, media.bytes) }] : EXPIRED;
  });
});
