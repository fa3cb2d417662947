import { Effect } from "effect";
import { type ModelContext, note } from "../../../domain/conversation/context.ts";
import { imagesOf, limitImages, replaceImages } from "../../../domain/conversation/images.ts";
import type { StoreError } from "../../../domain/errors.ts";
import { dataUrl, markedMedia } from "../../../domain/media/marker.ts";
import { readMedia } from "../../../services/media/read.ts";
import type { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import type { Store } from "../../../services/store/store.ts";

const EXPIRED = [note("An image was shown here, and is no longer kept.")];

/** Fetches the images behind a context's markers, but only the newest, which can still be sent. */
export const loadImages = Effect.fnUntraced(function* (
  tenant: string,
  context: ModelContext,
  maxCount: number,
): Effect.fn.Return<ModelContext, StoreError, MediaSpool | Store> {
  const newest = limitImages(context, { maxCount, maxTotalSize: Infinity });
  const ids = newest.flatMap(imagesOf).flatMap(({ url }) => markedMedia(url) ?? []);
  if (ids.length === 0) return newest;
  const found = yield* readMedia(tenant, ids);
  return replaceImages(newest, (image) => {
    const id = markedMedia(image.url);
    if (id === undefined) return undefined;
    const media = found.get(id);
    return media ? [{ ...image, url: dataUrl(media.mimeType, media.bytes) }] : EXPIRED;
  });
});
