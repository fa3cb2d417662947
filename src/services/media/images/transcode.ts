import type { Buffer } from "node:buffer";
import { Effect, Option } from "effect";
import type { SharpConstructor } from "sharp";
import type { FittedImage, ImageLimits } from "../../../domain/media/media.ts";
import { sharpJob } from "./codec.ts";
import type { Pixels } from "./decode.ts";
import type { ImageRefused } from "./errors.ts";
import { padded, scaled, type Size, type Strip } from "./geometry.ts";
import type { Rung } from "./ladder.ts";
import { mimeTypeOf } from "./source.ts";

/** Whether the bytes are within the limit once they are base64. */
export const withinSize = (bytes: Uint8Array, limits: ImageLimits): boolean =>
  Math.ceil(bytes.length / 3) * 4 <= limits.maxSize;

/** Encodes every strip alike, so that one scale holds for all. None if any is over the byte limit. */
export const encodeStrips = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  page: Pixels,
  strips: ReadonlyArray<Strip>,
  rung: Rung,
  limits: ImageLimits,
): Effect.fn.Return<Option.Option<ReadonlyArray<FittedImage>>, ImageRefused> {
  const images: Array<FittedImage> = [];
  for (const strip of strips) {
    const pixels = crop(page, strip);
    const canvas = padded(scaled(pixels, rung.scale), limits.maxEdge);
    const bytes = yield* sharpJob(
      () => encode(sharp, pixels, canvas, rung),
      `the image cannot be encoded as ${rung.format}`,
    );
    if (!withinSize(bytes, limits)) return Option.none();
    images.push({
      mimeType: mimeTypeOf(rung.format),
      base64: bytes.toString("base64"),
      ...canvas,
    });
  }
  return Option.some(images);
});

function crop(page: Pixels, { top, height }: Strip): Pixels {
  const stride = page.width * page.channels;
  return { ...page, height, data: page.data.subarray(top * stride, (top + height) * stride) };
}

function encode(
  sharp: SharpConstructor,
  pixels: Pixels,
  canvas: Size,
  rung: Rung,
): Promise<Buffer> {
  const { data, ...raw } = pixels;
  const size = scaled(raw, rung.scale);
  // Padding goes to the right and below, where it moves no coordinate.
  const padding = { right: canvas.width - size.width, bottom: canvas.height - size.height };
  const image = sharp(data, { raw })
    .resize({ ...size, fit: "fill", kernel: "lanczos3" })
    .extend({ ...padding, background: "white" });
  return rung.format === "PNG"
    ? image.png({ compressionLevel: 3 }).toBuffer()
    // JPEG has no alpha, and by default black text on transparency would come out all black.
    : image.flatten({ background: "white" }).jpeg({ quality: rung.quality }).toBuffer();
}
