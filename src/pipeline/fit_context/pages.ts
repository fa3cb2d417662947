// Draws the pages that a context shows as pictures.
import { Array, Effect, Either } from "effect";
import {
  changeNote,
  type ImagePart,
  type ModelContext,
  type Part,
} from "../../domain/conversation/context.ts";
import { imagesOf, limitImages, replaceImages } from "../../domain/conversation/images.ts";
import type { RequestError } from "../../domain/errors.ts";
import { sniffImageType } from "../../domain/media/image_format.ts";
import type { RequestImageLimits } from "../../domain/media/media.ts";
import type { ResponseDocuments } from "../../services/media/response_documents.ts";
import type { MediaError, ResponseMedia } from "../../services/media/response_media.ts";

const undrawnPages = (context: ModelContext) =>
  context.flatMap(imagesOf).flatMap((image) => image.page ? [{ ...image.page, image }] : []);

export const drawPages = Effect.fnUntraced(function* (
  { media, documents }: { readonly media: ResponseMedia; readonly documents: ResponseDocuments },
  context: ModelContext,
  limits: RequestImageLimits,
): Effect.fn.Return<ModelContext, MediaError | RequestError> {
  if (undrawnPages(context).length === 0) return context;
  // The count is limited first, so that no page is drawn that will not be sent.
  const newest = limitImages(context, { ...limits, maxTotalSize: Infinity });
  const drawn = new Map<ImagePart, ReadonlyArray<Part>>();
  for (const [id, pages] of Object.entries(Array.groupBy(undrawnPages(newest), ({ id }) => id))) {
    const pictures = yield* documents.draw(id, pages.map(({ number }) => number));
    for (const [at, { image }] of pages.entries()) {
      const picture = pictures?.[at] ?? Either.left("its file is no longer kept");
      const part = Either.isRight(picture)
        ? { ...image, url: yield* keepPicture(media, picture.right) }
        : { ...changeNote(`This page is not shown: ${picture.left}.`), page: image.page };
      drawn.set(image, [part]);
    }
  }
  return replaceImages(newest, (image) => drawn.get(image));
});

const keepPicture = (media: ResponseMedia, bytes: Uint8Array): Effect.Effect<string> => {
  const mimeType = sniffImageType(bytes) ?? "image/png";
  return Effect.map(media.keep({ mimeType, bytes }), (data) => `data:${mimeType};base64,${data}`);
};
