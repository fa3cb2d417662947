// Fits a context's images to an upstream's limits.
import { Effect } from "effect";
import { inBatches } from "../../domain/batches.ts";
import {
  changeNote,
  type Entry,
  type ImagePart,
  type ModelContext,
  type Part,
} from "../../domain/conversation/context.ts";
import {
  IMAGE_EXPIRED,
  imagesOf,
  imageUrls,
  limitImages,
  replaceImages,
} from "../../domain/conversation/images.ts";
import {
  type ImageFit,
  mediaIdOfMarker,
  type RequestImageLimits,
} from "../../domain/media/media.ts";
import { fittedImageParts } from "../../domain/tools/model_view.ts";
import { fitSources } from "../../services/media/images/fit_sources.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import {
  type MediaError,
  type MediaSource,
  type ResponseMedia,
  sizeOf,
} from "../../services/media/response_media.ts";

/** Images are read and fitted this many bytes at a time, or one at a time if they are larger. */
const BATCH_SIZE = 2 ** 20;

interface SourcedImage {
  readonly image: ImagePart;
  readonly source: MediaSource;
  /** What a note calls it. */
  readonly name: string;
}

/**
 * Fits every image whose bytes Sluice has, and then their number and total size. An image at any
 * other URL is for the upstream to fetch, and only counts.
 */
export const loadAndFitImages = Effect.fnUntraced(function* (
  media: ResponseMedia,
  context: ModelContext,
  limits: RequestImageLimits,
): Effect.fn.Return<ModelContext, MediaError, ImageBudget> {
  // The count is limited first, so that no work is spent on images that will not be sent.
  const newest = limitImages(context, { ...limits, maxTotalSize: Infinity });
  const urls = imageUrls(newest);
  if (urls.length === 0) return newest;
  const kept = yield* media.locate(urls.flatMap((url) => mediaIdOfMarker(url) ?? []));
  const withSource = (entry: Entry) => (image: ImagePart) => {
    const { url } = image;
    const source = kept.get(mediaIdOfMarker(url) ?? "") ?? media.sourceOf(url) ??
      (isInline(url) ? { text: url } : undefined);
    // The notes on an item's screenshot can only come after that item.
    const name = entry._tag === "Opaque" ? "The last screenshot" : "The next image";
    return source ? [{ image, source, name }] : [];
  };

  const fitted = new Map<ImagePart, ReadonlyArray<Part>>();
  const batches = newest.flatMap((entry) =>
    inBatches(
      imagesOf(entry).flatMap(withSource(entry)),
      BATCH_SIZE,
      ({ source }) => sizeOf(source),
    )
  );
  for (const batch of batches) {
    const fits = yield* fitSources(media, batch.map(({ source }) => source), limits);
    for (const [i, one] of batch.entries()) fitted.set(one.image, partsFor(one, fits[i]));
  }
  if (fitted.size === 0) return newest;
  return limitImages(replaceImages(newest, (image) => fitted.get(image)), limits);
});

/** Clients also send bare base64, which no upstream takes. */
const isInline = (url: string) => /^data:/i.test(url) || !url.slice(0, 32).includes(":");

/** What the model is given in an image's place. An image that is gone has no fit. */
const partsFor = (
  { image, name }: SourcedImage,
  fit: ImageFit | undefined,
): ReadonlyArray<Part> => {
  if (fit === undefined) return [IMAGE_EXPIRED];
  if (fit._tag === "Omitted") return [changeNote(`An image is not shown: ${fit.reason}.`)];
  const shown = fittedImageParts(name, fit.images, fit.change, image.detail)
    .map((part): Part => part._tag === "Text" ? { ...part, marksChange: true } : part);
  return image.page ? shown.map((part) => ({ ...part, page: image.page })) : shown;
};
