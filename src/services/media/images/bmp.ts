import { Buffer } from "node:buffer";
import { Effect } from "effect";
import type { Sharp, SharpConstructor } from "sharp";
import { SLICE } from "../../../domain/media/image_format.ts";
import { yieldToEventLoop } from "../../fibers.ts";
import { importCodec } from "./codec.ts";
import { ImageRefused, type ImageSkipped } from "./errors.ts";
import type { Size } from "./geometry.ts";

/** Where the header keeps each field. */
const FIELD = {
  pixelsAt: 10,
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

/** What comes before the pixels: the file's header, the image's header and a palette. */
const SHORTEST_PREAMBLE = 14 + BASIC_HEADER_SIZE;
const LONGEST_PREAMBLE = 14 + 124 + 256 * 4;

const refuse = (reason: string) => Effect.fail(new ImageRefused({ reason }));

/** Reads the size by hand, since bmp-ts decodes the whole image as soon as it sees the header. */
export function readBmpSize(bytes: Buffer): Effect.Effect<Size, ImageRefused> {
  if (bytes.length < SHORTEST_PREAMBLE) return refuse("the BMP is truncated");
  const field = (name: keyof typeof FIELD) => bytes.readUInt32LE(FIELD[name]);
  const width = bytes.readInt32LE(FIELD.width);
  // A negative height means that the rows run from the top.
  const height = Math.abs(bytes.readInt32LE(FIELD.height));
  if (
    field("headerSize") < BASIC_HEADER_SIZE || field("pixelsAt") < SHORTEST_PREAMBLE ||
    field("colours") > 256 || width < 1 || height < 1
  ) {
    return refuse("the BMP's header cannot be read");
  }
  // bmp-ts would fill in whatever is missing from a compressed file.
  const pixelsSize = field("compression") === UNCOMPRESSED
    ? Math.ceil(width * bytes.readUInt16LE(FIELD.depth) / 8) * height
    : field("pixelsSize");
  return field("pixelsAt") + pixelsSize > bytes.length
    ? refuse("the BMP is truncated")
    : Effect.succeed({ width, height });
}

/** Decodes a BMP, which sharp cannot read, and hands the pixels to sharp. */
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
 * file of its own. Run-length rows cannot be found without decoding them, and stay in one piece.
 */
function* bands(bytes: Buffer, { width, height }: Size): Generator<{ file: Buffer; top: number }> {
  if (RUN_LENGTH.includes(bytes.readUInt32LE(FIELD.compression))) {
    yield { file: bytes, top: 0 };
    return;
  }
  const pixelsAt = bytes.readUInt32LE(FIELD.pixelsAt);
  const header = Buffer.from(bytes.subarray(0, Math.min(pixelsAt, LONGEST_PREAMBLE)));
  header.writeUInt32LE(header.length, FIELD.pixelsAt);
  if (hasBlankMasks(header)) header.writeUInt32LE(BASIC_HEADER_SIZE, FIELD.headerSize);

  const topDown = bytes.readInt32LE(FIELD.height) < 0;
  const stride = Math.ceil(width * bytes.readUInt16LE(FIELD.depth) / 32) * 4;
  const step = Math.ceil(SLICE / (width * 4));
  for (let row = 0; row < height; row += step) {
    const rows = Math.min(step, height - row);
    header.writeInt32LE(topDown ? -rows : rows, FIELD.height);
    const pixels = bytes.subarray(pixelsAt + row * stride, pixelsAt + (row + rows) * stride);
    yield { file: Buffer.concat([header, pixels]), top: topDown ? row : height - row - rows };
  }
}

/** bmp-ts obeys a long header's colour masks even where they are unused, and so left at zero. */
const hasBlankMasks = (header: Buffer): boolean =>
  header.readUInt32LE(FIELD.compression) === UNCOMPRESSED &&
  header.readUInt16LE(FIELD.depth) >= 16 &&
  header.subarray(SHORTEST_PREAMBLE, SHORTEST_PREAMBLE + 12).every((byte) => byte === 0);

/** bmp-ts gives every pixel an alpha of 0 when the file has no alpha at all. */
function restoreOpacity(rgba: Buffer): void {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== 0) return;
  for (let at = 3; at < rgba.length; at += 4) rgba[at] = 255;
}
