// Fits the images that a context refers to. Most need no change, and are then not even read again
// on later turns until they are sent.
import { Array, Effect } from "effect";
import { digest } from "../../../domain/ids.ts";
import {
  base64Length,
  type FittedImage,
  type ImageFit,
  type ImageLimits,
  isBase64Of,
} from "../../../domain/media/media.ts";
import { hasPlaceholder, sentLength } from "../../../domain/media/placeholder.ts";
import { HistoryCache } from "../../history_cache.ts";
import { isSurelyKept } from "../read.ts";
import {
  type MediaError,
  type MediaSource,
  type ResponseMedia,
  sizeOf,
} from "../response_media.ts";
import { ImageBudget } from "./image_budget.ts";

/**
 * Gives each source's fit, with what the context is to hold in place of its base64. A source that is
 * gone has none. The images share a decode allowance, so they are cached together or not at all.
 */
export const fitSources = Effect.fnUntraced(function* (
  media: ResponseMedia,
  sources: ReadonlyArray<MediaSource>,
  limits: ImageLimits,
): Effect.fn.Return<ReadonlyArray<ImageFit | undefined>, MediaError, ImageBudget> {
  const { fits: cache } = yield* HistoryCache;
  const key = cacheKey(sources, limits);
  const cached = key && cache.get(media.tenant, key);
  if (cached) {
    return Array.zipWith(sources, cached, (source, image): ImageFit => {
      media.register(image.base64, base64In(source, sentLength(image.base64)));
      return { _tag: "Fitted", images: [image] };
    });
  }
  const results = yield* readAndFit(media, sources, limits);
  const unchanged = results.flatMap((result) => result.unchanged ?? []);
  if (key && unchanged.length === sources.length) cache.set(media.tenant, key, unchanged);
  return results.map(({ fit }) => fit);
});

const cacheKey = (sources: ReadonlyArray<MediaSource>, limits: ImageLimits): string | undefined => {
  const isCacheable = (source: MediaSource) =>
    ("text" in source || isSurelyKept(source)) && base64Length(sizeOf(source)) <= limits.maxSize;
  if (!sources.every(isCacheable)) return undefined;
  const names = sources.map((source) => "id" in source ? source.id : digest(source.text));
  return digest([limits.maxEdge, limits.maxSize, limits.webp, ...names].join());
};

interface Result {
  readonly fit?: ImageFit;
  /** Set if the image is sent from its source, by a placeholder. */
  readonly unchanged?: FittedImage;
}

const NOT_BASE64: ImageFit = { _tag: "Omitted", reason: "it is not valid base64" };

const readAndFit = Effect.fnUntraced(
  function* (media: ResponseMedia, sources: ReadonlyArray<MediaSource>, limits: ImageLimits) {
    const read = yield* media.read(sources);
    const found = read.flatMap((one) => one ? [one.bytes] : []);
    const fits = [...yield* (yield* ImageBudget).fit(found, limits)];
    return yield* Effect.forEach(sources, (source, i): Effect.Effect<Result> => {
      const bytes = read[i]?.bytes;
      const fit = bytes && fits.shift();
      if (bytes?.length === 0) return Effect.succeed({ fit: NOT_BASE64 });
      return bytes && fit?._tag === "Fitted"
        ? referTo(media, fit, source, bytes)
        : Effect.succeed({ fit });
    });
  },
  Effect.scoped,
);

/** An image that fitting left unchanged is sent from its source, and needs no copy. */
const referTo = Effect.fnUntraced(function* (
  media: ResponseMedia,
  fit: ImageFit & { readonly _tag: "Fitted" },
  source: MediaSource,
  original: Uint8Array,
): Effect.fn.Return<Result> {
  const images: Array<FittedImage> = [];
  let unchanged: FittedImage | undefined;
  for (const image of fit.images) {
    const bytes = Buffer.from(image.base64, "base64");
    // A client's base64 may be wrapped or unpadded, which a server could refuse.
    const own = base64In(source, base64Length(bytes.length));
    const isSame = bytes.equals(original) && ("id" in own || isBase64Of(bytes, own.text));
    const base64 = isSame
      ? media.refer(bytes, own)
      : yield* media.keep({ mimeType: image.mimeType, bytes });
    images.push({ ...image, base64 });
    if (isSame && hasPlaceholder(base64)) unchanged = { ...image, base64 };
  }
  const isOnlyImage = images.length === 1 && fit.change === undefined;
  return { fit: { ...fit, images }, unchanged: isOnlyImage ? unchanged : undefined };
});

/** A source without the start of its data URL. */
const base64In = (source: MediaSource, length: number): MediaSource =>
  "id" in source ? source : { text: source.text.slice(-length) };
