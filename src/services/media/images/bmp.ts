// Reads BMP files, which sharp does not support.
import { Effect } from "effect";
import type { Sharp, SharpConstructor } from "sharp";
import { SLICE } from "../../../domain/slices.ts";
import { yieldToEventLoop } from "../../fibers.ts";
import { ImageRefused, type ImageSkipped, importCodec, refuse } from "./codec.ts";
import type { Size } from "./geometry.ts";

/** The byte offset of each header field. */
const OFFSET = {
  pixelOffset: 10,
  headerSize: 14,
  width: 18,
  height: 22,
  depth: 28,
  compression: 30,
  pixelsSize: 34,
  colours: 46,
};
const BASIC_HEADER_SIZE = 40;
const UNCOMPRESSED = 0;
const RUN_LENGTH = [1, 2];

/** The range of offsets at which pixels start, after the two headers and an optional palette. */
const MIN_PIXEL_OFFSET = 14 + BASIC_HEADER_SIZE;
const MAX_PIXEL_OFFSET = 14 + 124 + 256 * 4;

/** Reads the size by hand, since bmp-ts decodes the whole image as soon as it sees the header. */
export function readBmpSize(bytes: Buffer): Effect.Effect<Size, ImageRefused> {
  if (bytes.length < MIN_PIXEL_OFFSET) return refuse("the BMP is truncated");
  const field = (name: keyof typeof OFFSET) => bytes.readUInt32LE(OFFSET[name]);
  const width = bytes.readInt32LE(OFFSET.width);
  // A negative height means that the rows run from the top.
  const height = Math.abs(bytes.readInt32LE(OFFSET.height));
  if (
    field("headerSize") < BASIC_HEADER_SIZE || field("pixelOffset") < MIN_PIXEL_OFFSET ||
    field("colours") > 256 || width < 1 || height < 1
  ) {
    return refuse("the BMP's header cannot be read");
  }
  // bmp-ts would fill in whatever is missing from a compressed file.
  const pixelsSize = field("compression") === UNCOMPRESSED
    ? Math.ceil(width * bytes.readUInt16LE(OFFSET.depth) / 8) * height
    : field("pixelsSize");
  return field("pixelOffset") + pixelsSize > bytes.length
    ? refuse("the BMP is truncated")
    : Effect.succeed({ width, height });
}

/** Decodes a BMP with bmp-ts, and hands the pixels to sharp. */
export const openBmp = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  bytes: Buffer,
): Effect.fn.Return<Sharp, ImageRefused | ImageSkipped> {
  const bmp = yield* importCodec("bmp-ts", () => import("bmp-ts"));
  const size = yield* readBmpSize(bytes);
  const rgba = Buffer.alloc(size.width * size.height * 4);
  for (const { file, top } of bands(bytes, size)) {
    const { data } = yield* Effect.try({
      try: () => bmp.decode(file, { toRGBA: true }),
      catch: () => new ImageRefused({ reason: "the BMP cannot be decoded" }),
    });
    data.copy(rgba, top * size.width * 4);
    yield* yieldToEventLoop;
  }
  restoreOpacity(rgba);
  return sharp(rgba, { raw: { ...size, channels: 4 } });
});

/**
 * bmp-ts blocks the event loop while it works, so it is given a few rows at a time, each band as a
 * file of its own. A run-length encoded file cannot be split without decoding it, so it goes whole.
 */
function* bands(bytes: Buffer, { width, height }: Size): Generator<{ file: Buffer; top: number }> {
  if (RUN_LENGTH.includes(bytes.readUInt32LE(OFFSET.compression))) {
    yield { file: bytes, top: 0 };
    return;
  }
  const pixelOffset = bytes.readUInt32LE(OFFSET.pixelOffset);
  const header = Buffer.from(bytes.subarray(0, Math.min(pixelOffset, MAX_PIXEL_OFFSET)));
  header.writeUInt32LE(header.length, OFFSET.pixelOffset);
  if (hasBlankMasks(header)) header.writeUInt32LE(BASIC_HEADER_SIZE, OFFSET.headerSize);

  const topDown = bytes.readInt32LE(OFFSET.height) < 0;
  const stride = Math.ceil(width * bytes.readUInt16LE(OFFSET.depth) / 32) * 4;
  const rowsPerBand = Math.ceil(SLICE / (width * 4));
  for (let row = 0; row < height; row += rowsPerBand) {
    const rows = Math.min(rowsPerBand, height - row);
    header.writeInt32LE(topDown ? -rows : rows, OFFSET.height);
    const pixels = bytes.subarray(pixelOffset + row * stride, pixelOffset + (row + rows) * stride);
    yield { file: Buffer.concat([header, pixels]), top: topDown ? row : height - row - rows };
  }
}

/** An uncompressed file may leave its colour masks at zero, and bmp-ts would still apply them. */
const hasBlankMasks = (header: Buffer): boolean =>
  header.readUInt32LE(OFFSET.compression) === UNCOMPRESSED &&
  header.readUInt16LE(OFFSET.depth) >= 16 &&
  header.subarray(MIN_PIXEL_OFFSET, MIN_PIXEL_OFFSET + 12).every((byte) => byte === 0);

/** bmp-ts gives every pixel an alpha of 0 when the file has no alpha at all. */
function restoreOpacity(rgba: Buffer): void {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== 0) return;
  for (let at = 3; at < rgba.length; at += 4) rgba[at] = 255;
}
