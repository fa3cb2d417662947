import type { Buffer } from "node:buffer";
import { Effect } from "effect";
import type { Raw, SharpConstructor } from "sharp";
import { openBmp } from "./bmp.ts";
import { sharpJob } from "./codec.ts";
import type { ImageRefused, ImageSkipped } from "./errors.ts";
import type { Layout, Size } from "./geometry.ts";
import type { Source } from "./source.ts";

/** Decoded rows of 8-bit sRGB, with or without alpha. */
export interface Pixels extends Raw {
  readonly data: Buffer;
}

/** Whether a source decodes without so much as a warning. Its last pixel depends on all the rest. */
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

/** Decodes the first frame, upright and already scaled, so that a large source is never held whole. */
export const decode = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  { format, bytes }: Source,
  { page, rows }: Layout,
): Effect.fn.Return<Pixels, ImageRefused | ImageSkipped> {
  const image = format === "BMP"
    ? yield* openBmp(sharp, bytes)
    : sharp(bytes, { failOn: "error", autoOrient: true });
  const { data, info } = yield* sharpJob(
    () =>
      image
        .resize({ ...page, fit: "fill", kernel: "lanczos3" })
        .extract({ left: 0, top: 0, width: page.width, height: rows })
        .raw()
        .toBuffer({ resolveWithObject: true }),
    `the ${format} cannot be decoded`,
  );
  return { data, width: info.width, height: info.height, channels: info.channels };
});
