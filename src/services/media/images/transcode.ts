// Decodes a source image to raw pixels, and encodes those as PNG or JPEG.
import type { Buffer } from "node:buffer";
import { Effect, Option } from "effect";
import type { Raw, SharpConstructor } from "sharp";
import type { FittedImage, ImageLimits } from "../../../domain/media/media.ts";
import { openBmp } from "./bmp.ts";
import { type ImageRefused, type ImageSkipped, sharpJob } from "./codec.ts";
import { padded, type ResizePlan, scaled, type Size, type Strip } from "./geometry.ts";
import { type Format, mimeTypeOf, type Source } from "./source.ts";

/** Decoded rows of 8-bit sRGB, with or without alpha. */
interface Pixels extends Raw {
  readonly data: Buffer;
}

export type Encoding =
  | { readonly format: "PNG"; readonly scale: number }
  | { readonly format: "JPEG"; readonly scale: number; readonly quality: number };

const SHRINK_FACTOR = 0.8;

/** No edge is shrunk below this, because a note is more use to the model than so small an image. */
const MIN_USEFUL_EDGE = 256;

/** Whether an image decodes without a warning. Asking for its last pixel decodes all of it. */
export const decodesCleanly = (
  sharp: SharpConstructor,
  { bytes }: Source,
  { width, height }: Size,
): Effect.Effect<boolean> =>
  Effect.isSuccess(sharpJob(
    () =>
      sharp(bytes, { failOn: "warning" })
        .extract({ left: width - 1, top: height - 1, width: 1, height: 1 })
        .raw()
        .toBuffer(),
    "the decoder warned",
  ));

/** Decodes the first frame upright. It scales as it goes, so a large image is never held whole. */
export const decode = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  { format, bytes }: Source,
  { size, rows }: ResizePlan,
): Effect.fn.Return<Pixels, ImageRefused | ImageSkipped> {
  const image = format === "BMP"
    ? yield* openBmp(sharp, bytes)
    : sharp(bytes, { failOn: "error", autoOrient: true });
  const { data, info } = yield* sharpJob(
    () =>
      image
        .resize({ ...size, fit: "fill", kernel: "lanczos3" })
        .extract({ left: 0, top: 0, width: size.width, height: rows })
        .raw()
        .toBuffer({ resolveWithObject: true }),
    `the ${format} cannot be decoded`,
  );
  return { data, width: info.width, height: info.height, channels: info.channels };
});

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
export const isWithinByteLimit = (bytes: Uint8Array, limits: ImageLimits): boolean =>
  Math.ceil(bytes.length / 3) * 4 <= limits.maxSize;

/** Encodes every strip the same way, so that they share a scale. None if one is over the limit. */
export const encodeStrips = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  whole: Pixels,
  strips: ReadonlyArray<Strip>,
  encoding: Encoding,
  limits: ImageLimits,
): Effect.fn.Return<Option.Option<ReadonlyArray<FittedImage>>, ImageRefused> {
  const mimeType = mimeTypeOf(encoding.format);
  const images: Array<FittedImage> = [];
  for (const strip of strips) {
    const pixels = crop(whole, strip);
    const canvas = padded(scaled(pixels, encoding.scale), limits.maxEdge);
    const bytes = yield* sharpJob(
      () => encode(sharp, pixels, canvas, encoding),
      `the image cannot be encoded as ${encoding.format}`,
    );
    if (!isWithinByteLimit(bytes, limits)) return Option.none();
    images.push({ mimeType, base64: bytes.toString("base64"), ...canvas });
  }
  return Option.some(images);
});

function crop(whole: Pixels, { top, height }: Strip): Pixels {
  const stride = whole.width * whole.channels;
  return { ...whole, height, data: whole.data.subarray(top * stride, (top + height) * stride) };
}

function encode(
  sharp: SharpConstructor,
  { data, ...raw }: Pixels,
  canvas: Size,
  encoding: Encoding,
): Promise<Buffer> {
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
