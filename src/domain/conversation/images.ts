import { mediaMarker, type RequestImageLimits } from "../media/media.ts";
import { type Entry, type ImagePart, type ModelContext, note, type Part } from "./context.ts";

export const IMAGE_REMOVED = note(
  "An image was removed here, to stay within what this model takes at once.",
);
const NO_VISION = note("An image is not shown: this model cannot see images.");

export const isImageNote = (part: Part): boolean =>
  part._tag === "Text" && (part.text === IMAGE_REMOVED.text || part.text === NO_VISION.text);

const partsOf = (entry: Entry): ReadonlyArray<Part> =>
  entry._tag === "Message" || entry._tag === "Result" ? entry.parts : [];

export const imagesOf = (entry: Entry): ReadonlyArray<ImagePart> =>
  partsOf(entry).filter((part) => part._tag === "Image");

/** A context with some images replaced. Entries that do not change are not copied. */
export const replaceImages = (
  context: ModelContext,
  replacement: (image: ImagePart) => ReadonlyArray<Part> | undefined,
): ModelContext =>
  context.map((entry) =>
    (entry._tag === "Message" || entry._tag === "Result") && imagesOf(entry).length > 0
      ? {
        ...entry,
        parts: entry.parts.flatMap((part) =>
          (part._tag === "Image" && replacement(part)) || [part]
        ),
      }
      : entry
  );

/**
 * Keeps a context within the number and total size of images that one request may hold. When new
 * images do not fit, the oldest half give way to notes at once. Which ones depends on the history
 * alone, so a request keeps the prefix of the one before it until the next such step.
 */
export const limitImages = (
  context: ModelContext,
  { maxCount, maxTotalSize }: Pick<RequestImageLimits, "maxCount" | "maxTotalSize">,
): ModelContext => {
  const all = batchesOf(context);
  const fits = (images: ReadonlyArray<ImagePart>) =>
    images.length <= maxCount &&
    images.reduce((sum, { url }) => sum + url.length, 0) <= maxTotalSize;
  if (fits(all.flat())) return context;

  let kept: ReadonlyArray<ImagePart> = [];
  for (const batch of all) {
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
    const isModels = entry._tag === "Message"
      ? entry.role === "assistant"
      : entry._tag !== "Result";
    if (isModels) open = undefined;
    for (const image of imagesOf(entry)) {
      if (open === undefined) batches.push(open = []);
      open.push(image);
    }
  }
  return batches;
};

/** A tool's result as it is stored, with each image named and not held. */
export const withMediaMarkers = (parts: ReadonlyArray<Part>): ReadonlyArray<Part> =>
  parts.map((part) =>
    part._tag === "Image" ? { _tag: "Image", url: mediaMarker(part.mediaId ?? "") } : part
  );
