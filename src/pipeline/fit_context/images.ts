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
  type FittedImage,
  mediaIdOfMarker,
  type RequestImageLimits,
  toBase64,
} from "../../domain/media/media.ts";
import { fittedImageParts } from "../../domain/tools/model_view.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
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
    for (const [image, parts] of yield* fitBatch(media, batch, limits)) fitted.set(image, parts);
  }
  if (fitted.size === 0) return newest;
  return limitImages(replaceImages(newest, (image) => fitted.get(image)), limits);
});

/** Clients also send bare base64, which no upstream takes. */
const isInline = (url: string) => /^data:/i.test(url) || !url.slice(0, 32).includes(":");

/** The images of one batch share a decode allowance. */
const fitBatch = Effect.fnUntraced(
  function* (media: ResponseMedia, batch: ReadonlyArray<SourcedImage>, limits: RequestImageLimits) {
    const read = yield* media.read(batch.map(({ source }) => source));
    const found = batch.flatMap((one, i) => read[i] ? [{ ...one, bytes: read[i].bytes }] : []);
    const fits = yield* (yield* ImageBudget).fit(found.map(({ bytes }) => bytes), limits);

    const parts = new Map<ImagePart, ReadonlyArray<Part>>();
    for (const { image } of batch) parts.set(image, [IMAGE_EXPIRED]);
    for (const [i, { image, source, name, bytes }] of found.entries()) {
      const fit = fits[i];
      if (fit?._tag === "Fitted") {
        const images = yield* Effect.forEach(
          fit.images,
          (one) => Effect.map(referTo(media, one, source, bytes), (base64) => ({ ...one, base64 })),
        );
        const shown = fittedImageParts(name, images, fit.change, image.detail)
          .map((part): Part => part._tag === "Text" ? { ...part, marksChange: true } : part);
        parts.set(image, image.page ? shown.map((part) => ({ ...part, page: image.page })) : shown);
      } else {
        const reason = bytes.length > 0 ? fit?.reason ?? "" : "it is not valid base64";
        parts.set(image, [changeNote(`An image is not shown: ${reason}.`)]);
      }
    }
    return parts;
  },
  Effect.scoped,
);

/** An image that fitting left unchanged is sent from its source, and needs no copy. */
const referTo = (
  media: ResponseMedia,
  { mimeType, base64 }: FittedImage,
  source: MediaSource,
  original: Uint8Array,
): Effect.Effect<string> => {
  const bytes = Buffer.from(base64, "base64");
  if (!bytes.equals(original)) return media.keep({ mimeType, bytes });
  if ("id" in source) return Effect.succeed(media.refer(bytes, source));
  // A client's base64 may be wrapped or unpadded, which a server could refuse.
  const plain = toBase64(bytes);
  return source.text.endsWith(plain)
    ? Effect.succeed(media.refer(bytes, { text: source.text.slice(-plain.length) }))
    : media.keep({ mimeType, bytes });
};
