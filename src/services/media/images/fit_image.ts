// Decides whether one image is sent unchanged, re-encoded to meet the limits, or left out.
import { Effect, Option } from "effect";
import type { SharpConstructor } from "sharp";
import type { ImageFit, ImageLimits } from "../../../domain/media/media.ts";
import { ImageRefused, type ImageSkipped } from "./codec.ts";
import {
  formatDimensions,
  padded,
  planResize,
  type ResizePlan,
  sameSize,
  scaled,
  type Size,
} from "./geometry.ts";
import { type Format, type Header, readHeader, type Source } from "./source.ts";
import {
  decode,
  decodesCleanly,
  encodeStrips,
  type Encoding,
  encodingAttempts,
  isWithinByteLimit,
} from "./transcode.ts";

/** `Unchanged` carries no bytes, since the caller has them. That keeps it cheap to cache. */
export type FitOutcome = ImageFit | { readonly _tag: "Unchanged"; readonly size: Size };

/** Takes the pixels of one decode from a budget, or fails if too few are left. */
export type SpendPixels = (pixels: number) => Effect.Effect<void, ImageSkipped>;

export const omitted = ({ reason }: ImageRefused | ImageSkipped): ImageFit => ({
  _tag: "Omitted",
  reason,
});

/** Fits one image to the limits. It calls `spend` before each decode. */
export const fitImage = Effect.fnUntraced(
  function* (
    sharp: SharpConstructor,
    source: Source,
    limits: ImageLimits,
    spend: SpendPixels,
  ): Effect.fn.Return<FitOutcome, ImageRefused | ImageSkipped> {
    const header = yield* readHeader(sharp, source);
    const { width, height } = header;
    if (meetsLimits(source, header, limits)) {
      yield* spend(width * height);
      if (yield* decodesCleanly(sharp, source, header)) {
        return { _tag: "Unchanged", size: { width, height } };
      }
    }
    yield* spend(width * height);
    return yield* reencode(sharp, source, header, limits);
  },
  Effect.catchTag("ImageRefused", (error) => Effect.succeed(omitted(error))),
);

const meetsLimits = ({ format, bytes }: Source, header: Header, limits: ImageLimits): boolean =>
  (format === "PNG" || format === "JPEG" || (format === "WebP" && limits.webp)) &&
  header.isUpright && header.isSingleFrame && header.isPortable &&
  Math.max(header.width, header.height) <= limits.maxEdge &&
  sameSize(header, padded(header, limits.maxEdge)) &&
  isWithinByteLimit(bytes, limits);

const reencode = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  source: Source,
  header: Header,
  limits: ImageLimits,
): Effect.fn.Return<ImageFit, ImageRefused | ImageSkipped> {
  const { format } = source;
  const plan = planResize(header, limits.maxEdge);
  const pixels = yield* decode(sharp, source, plan);
  for (const encoding of encodingAttempts(format, plan.size)) {
    const encoded = yield* encodeStrips(sharp, pixels, plan.strips, encoding, limits);
    if (Option.isSome(encoded)) {
      const images = encoded.value;
      const change = describeChange(format, header, plan, encoding, images);
      return { _tag: "Fitted", images, change };
    }
  }
  return yield* new ImageRefused({
    reason: `the ${format} is over the limit of ${limits.maxSize} bytes at every useful size`,
  });
});

/** Tells the model what was done. The sizes are always given, so that it can scale coordinates. */
function describeChange(
  format: Format,
  header: Header,
  plan: ResizePlan,
  encoding: Encoding,
  images: ReadonlyArray<Size>,
): string {
  const size = scaled(plan.size, encoding.scale);
  const [first = size] = images;
  const overlap = Math.round(plan.overlap * encoding.scale);
  const rowsShown = Math.floor(header.height * plan.rows / plan.size.height);
  return [
    sameSize(header, size)
      ? `re-encoded at ${formatDimensions(size)}`
      : `resized from ${formatDimensions(header)} to ${formatDimensions(size)}`,
    format !== encoding.format && `converted from ${format} to ${encoding.format}`,
    !header.isUpright && "turned upright",
    !header.isSingleFrame && `only the first ${format === "TIFF" ? "page" : "frame"} is shown`,
    images.length > 1 &&
    `cut from top to bottom into ${images.length} strips that overlap by ${overlap} px`,
    rowsShown < header.height &&
    `rows ${rowsShown + 1} to ${header.height} of the original are left out`,
    first.width > size.width && `padded on the right to a width of ${first.width} px`,
    first.height > size.height && `padded below to a height of ${first.height} px`,
  ].filter((phrase) => phrase !== false).join("; ");
}
