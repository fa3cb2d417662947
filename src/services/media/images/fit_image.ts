// Decides whether one image is sent unchanged, re-encoded to meet the limits, or left out.
import { Effect } from "effect";
import type { Raw, SharpConstructor } from "sharp";
import {
  base64Length,
  type FittedImage,
  type ImageFit,
  type ImageLimits,
} from "../../../domain/media/media.ts";
import { openBmp } from "./bmp.ts";
import { type ImageRefused, type ImageSkipped, refuse, sharpJob } from "./codec.ts";
import {
  formatDimensions,
  padded,
  planResize,
  type ResizePlan,
  sameSize,
  scaled,
  type Size,
  type Strip,
} from "./geometry.ts";
import { type Format, type Header, mimeTypeOf, readHeader, type Source } from "./source.ts";

/** `Unchanged` carries no bytes, since the caller has them. That keeps it cheap to cache. */
export type FitOutcome = ImageFit | { readonly _tag: "Unchanged"; readonly size: Size };

/** Takes the pixels of one decode from a budget, or fails if too few are left. */
export type SpendPixels = (pixels: number) => Effect.Effect<void, ImageSkipped>;

/** Fits one image to the limits. It calls `spend` before each decode. */
export const fitImage = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  source: Source,
  limits: ImageLimits,
  spend: SpendPixels,
): Effect.fn.Return<FitOutcome, ImageRefused | ImageSkipped> {
  const header = yield* readHeader(sharp, source);
  const size = { width: header.width, height: header.height };
  const spendOnDecode = spend(size.width * size.height);
  if (meetsLimits(source, header, limits)) {
    yield* spendOnDecode;
    if (yield* decodesCleanly(sharp, source, size)) return { _tag: "Unchanged", size };
  }
  yield* spendOnDecode;
  return yield* reencode(sharp, source, header, limits);
});

const meetsLimits = ({ format, bytes }: Source, header: Header, limits: ImageLimits): boolean =>
  (format === "PNG" || format === "JPEG" || (format === "WebP" && limits.webp)) &&
  header.isUpright && header.isSingleFrame && header.isPortable &&
  Math.max(header.width, header.height) <= limits.maxEdge &&
  sameSize(header, padded(header, limits.maxEdge)) &&
  isWithinByteLimit(bytes, limits);

const reencode = Effect.fnUntraced(
  function* (sharp: SharpConstructor, source: Source, header: Header, limits: ImageLimits) {
    const { format } = source;
    const plan = planResize(header, limits.maxEdge);
    const pixels = yield* decode(sharp, source, plan);
    const strips = plan.strips.map((strip) => crop(pixels, strip));
    for (const encoding of encodingAttempts(format, plan.size)) {
      const images = yield* encodeStrips(sharp, strips, encoding, limits);
      if (images === undefined) continue;
      const change = describeChange(format, header, plan, encoding, images);
      return { _tag: "Fitted", images, change } satisfies ImageFit;
    }
    return yield* refuse(
      `the ${format} is over the limit of ${limits.maxSize} bytes at every useful size`,
    );
  },
);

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

/** Decoded rows of 8-bit sRGB, with or without alpha. */
interface Pixels extends Raw {
  readonly data: Buffer;
}

type Encoding =
  | { readonly format: "PNG"; readonly scale: number }
  | { readonly format: "JPEG"; readonly scale: number; readonly quality: number };

const SHRINK_FACTOR = 0.8;

/** No edge is shrunk below this, because a note is more use to the model than so small an image. */
const MIN_USEFUL_EDGE = 256;

/** Whether an image decodes without a warning. Asking for its last pixel decodes all of it. */
const decodesCleanly = (sharp: SharpConstructor, { bytes }: Source, { width, height }: Size) => {
  const last = { left: width - 1, top: height - 1, width: 1, height: 1 };
  const read = () => sharp(bytes, { failOn: "warning" }).extract(last).raw().toBuffer();
  return Effect.isSuccess(sharpJob(read, "the decoder warned"));
};

/** Decodes the first frame upright. It scales as it goes, so a large image is never held whole. */
const decode = Effect.fnUntraced(
  function* (sharp: SharpConstructor, { format, bytes }: Source, { size, rows }: ResizePlan) {
    const image = format === "BMP"
      ? yield* openBmp(sharp, bytes)
      : sharp(bytes, { failOn: "error", autoOrient: true });
    const read = () =>
      image
        .resize({ ...size, fit: "fill", kernel: "lanczos3" })
        .extract({ left: 0, top: 0, width: size.width, height: rows })
        .raw()
        .toBuffer({ resolveWithObject: true });
    const { data, info } = yield* sharpJob(read, `the ${format} cannot be decoded`);
    return { data, width: info.width, height: info.height, channels: info.channels };
  },
);

/** The encodings to try until one meets the byte limit, from the best quality to the smallest. */
export function encodingAttempts(source: Format, { width, height }: Size): ReadonlyArray<Encoding> {
  const attempts: Array<Encoding> = [
    source === "JPEG" ? { format: "JPEG", scale: 1, quality: 90 } : { format: "PNG", scale: 1 },
  ];
  const minScale = Math.min(1, MIN_USEFUL_EDGE / Math.min(width, height));
  for (let scale = 1; scale > minScale; scale *= SHRINK_FACTOR) {
    attempts.push({ format: "JPEG", scale, quality: 85 });
  }
  return [...attempts, { format: "JPEG", scale: minScale, quality: 85 }];
}

/** The byte limit applies to the base64 that is sent. */
const isWithinByteLimit = (bytes: Uint8Array, limits: ImageLimits): boolean =>
  base64Length(bytes.length) <= limits.maxSize;

/** Encodes every strip the same way, so that they share a scale, unless one is over the limit. */
const encodeStrips = Effect.fnUntraced(
  function* (
    sharp: SharpConstructor,
    strips: Array<Pixels>,
    encoding: Encoding,
    limits: ImageLimits,
  ) {
    const mimeType = mimeTypeOf(encoding.format);
    const reason = `the image cannot be encoded as ${encoding.format}`;
    const images: Array<FittedImage> = [];
    for (const pixels of strips) {
      const canvas = padded(scaled(pixels, encoding.scale), limits.maxEdge);
      const bytes = yield* sharpJob(() => encode(sharp, pixels, canvas, encoding), reason);
      if (!isWithinByteLimit(bytes, limits)) return undefined;
      images.push({ mimeType, base64: bytes.toString("base64"), ...canvas });
    }
    return images;
  },
);

function crop(whole: Pixels, { top, height }: Strip): Pixels {
  const stride = whole.width * whole.channels;
  return { ...whole, height, data: whole.data.subarray(top * stride, (top + height) * stride) };
}

function encode(sharp: SharpConstructor, pixels: Pixels, canvas: Size, encoding: Encoding) {
  const { data, ...raw } = pixels;
  const size = scaled(raw, encoding.scale);
  // Padding goes to the right and below, so that coordinates in the image stay the same.
  const padding = { right: canvas.width - size.width, bottom: canvas.height - size.height };
  const image = sharp(data, { raw })
    .resize({ ...size, fit: "fill", kernel: "lanczos3" })
    .extend({ ...padding, background: "white" });
  return encoding.format === "PNG"
    ? image.png({ compressionLevel: 3 }).toBuffer()
    // JPEG has no alpha, and by default black text on transparency would come out all black.
    : image.flatten({ background: "white" }).jpeg({ quality: encoding.quality }).toBuffer();
}
