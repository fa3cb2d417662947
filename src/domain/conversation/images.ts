// Finds, replaces and limits the images in a model's context.
import { Array } from "effect";
import { mediaMarker, type RequestImageLimits } from "../media/media.ts";
import { sentLength } from "../media/placeholder.ts";
import { pinnedEntries, splitIntoBlocks } from "./blocks.ts";
import {
  changeNote,
  type Entry,
  type ImagePart,
  type ModelContext,
  type Part,
  partsOf,
  replaceParts,
} from "./context.ts";

const IMAGE_REMOVED = changeNote(
  "An image was removed here, to stay within what this model takes at once.",
);
export const IMAGE_EXPIRED = changeNote("An image was shown here, and is no longer kept.");
const NO_VISION = changeNote("An image is not shown: this model cannot see images.");

export const isImageNote = (part: Part): boolean =>
  part._tag === "Text" && (part.text === IMAGE_REMOVED.text || part.text === NO_VISION.text);

export const imagesOf = (entry: Entry): ReadonlyArray<ImagePart> =>
  partsOf(entry).filter((part) => part._tag === "Image");

export const replaceImages = (
  context: ModelContext,
  replacement: (image: ImagePart) => ReadonlyArray<Part> | undefined,
): ModelContext =>
  replaceParts(context, (part) => part._tag === "Image" ? replacement(part) : undefined);

/** A tool's result as it is stored, with a media marker in place of each file's bytes. */
export const withMediaMarkers = (parts: ReadonlyArray<Part>): ReadonlyArray<Part> =>
  parts.map((part) => {
    if (part._tag === "Text") return part;
    const { mediaId = "" } = part;
    return part._tag === "Image"
      ? { _tag: "Image", url: mediaMarker(mediaId) }
      : { _tag: "File", file: { ...part.file, file_data: mediaMarker(mediaId) }, mediaId };
  });

/** The images that a cut may remove, oldest first. */
export const removableImages = (context: ModelContext): ReadonlyArray<ImagePart> => {
  const kept = new Set(pinnedEntries(splitIntoBlocks(context)));
  return context.flatMap((entry) => kept.has(entry) ? [] : imagesOf(entry));
};

export const keepNewestImages = (context: ModelContext, keep: number): ModelContext => {
  const old = new Set(Array.dropRight(removableImages(context), keep));
  return old.size === 0
    ? context
    : replaceImages(context, (image) => old.has(image) ? [IMAGE_REMOVED] : undefined);
};

/**
 * Keeps a context within the number and total size of images that one request may hold. When new
 * images do not fit, the oldest half are replaced with notes. The choice depends only on the
 * history, so requests share a prefix until the next time that images are removed.
 */
export const limitImages = (
  context: ModelContext,
  { maxCount, maxTotalSize }: Pick<RequestImageLimits, "maxCount" | "maxTotalSize">,
): ModelContext => {
  const batches = batchesOf(context);
  const fits = (images: ReadonlyArray<ImagePart>) =>
    images.length <= maxCount &&
    images.reduce((sum, { url }) => sum + sentLength(url), 0) <= maxTotalSize;
  if (fits(batches.flat())) return context;

  let kept: ReadonlyArray<ImagePart> = [];
  for (const batch of batches) {
    let newest = maxCount === 0 ? [] : batch.slice(-maxCount);
    while (!fits(newest)) newest = newest.slice(1);
    while (!fits([...kept, ...newest])) kept = kept.slice(Math.ceil(kept.length / 2));
    kept = [...kept, ...newest];
  }
  const survivors = new Set(kept);
  const stub = [maxCount === 0 ? NO_VISION : IMAGE_REMOVED];
  return replaceImages(context, (image) => survivors.has(image) ? undefined : stub);
};

/** The images that arrive together: all of those between two turns of the model. */
const batchesOf = (context: ModelContext): ReadonlyArray<ReadonlyArray<ImagePart>> => {
  const batches: Array<Array<ImagePart>> = [];
  let open: Array<ImagePart> | undefined;
  for (const entry of context) {
    const isFromModel = entry._tag === "Message"
      ? entry.role === "assistant"
      : entry._tag !== "Result";
    if (isFromModel) open = undefined;
    for (const image of imagesOf(entry)) {
      if (open === undefined) batches.push(open = []);
      open.push(image);
    }
  }
  return batches;
};

export const imageUrls = (context: ModelContext): ReadonlyArray<string> =>
  context.flatMap(imagesOf).map(({ url }) => url);
