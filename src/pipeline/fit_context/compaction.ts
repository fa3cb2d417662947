import { Effect, Scope } from "effect";
import { splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import type { Compaction } from "../../domain/conversation/compaction.ts";
import type { ImagePart, ModelContext, Part } from "../../domain/conversation/context.ts";
import { imagesOf, replaceImages } from "../../domain/conversation/images.ts";
import { decodeBase64 } from "../../domain/media/base64.ts";
import { sniffImageType } from "../../domain/media/image_type.ts";
import { mediaMarker } from "../../domain/media/marker.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Job } from "../job.ts";

export interface Compacted {
  readonly contents: Compaction;
  /** The ids of its images, which are spooled so that the item stays small. */
  readonly media: ReadonlyArray<string>;
}

/** A context as a `compaction` item holds it. */
export const toCompaction = Effect.fnUntraced(function* (
  job: Job,
  context: ModelContext,
): Effect.fn.Return<Compacted, never, MediaSpool> {
  const spool = yield* MediaSpool;
  const markers = new Map<ImagePart, ReadonlyArray<Part>>();
  const media: Array<string> = [];
  for (const image of context.flatMap(imagesOf)) {
    const bytes = image.url.startsWith("data:") ? decodeBase64(image.url) : undefined;
    if (bytes === undefined) continue;
    const put = spool.put(job.tenant, bytes, sniffImageType(bytes) ?? "image/png");
    const { id } = yield* Scope.extend(put, job.scope);
    media.push(id);
    markers.set(image, [{ _tag: "Image", url: mediaMarker(id), detail: image.detail }]);
  }
  const { head, blocks } = splitIntoBlocks(replaceImages(context, (image) => markers.get(image)));
  const contents: Compaction = {
    _tag: "Compaction",
    issuer: job.route.upstream,
    // Instructions belong to their own request alone.
    head: head.slice(job.request.instructions ? 1 : 0),
    entries: blocks.flat(),
  };
  return { contents, media };
});
