import { Effect } from "effect";
import { Buffer } from "node:buffer";
import type { Sharp, SharpConstructor } from "sharp";
import { importCodec } from "./codec.ts";
import { ImageRefused, type ImageSkipped } from "./errors.ts";
import type { Size } from "./layout.ts";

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
const FILE_HEADER_SIZE = 14;
const BASIC_HEADER_SIZE = 40;
const UNCOMPRESSED = 0;

const refuse = (reason: string) => Effect.fail(new ImageRefused({ reason }));

/** Reads the size by hand, since bmp-ts decodes the whole image as soon as it sees the header. */
export function readBmpSize(bytes: Buffer): Effect.Effect<Size, ImageRefused> {
  if (bytes.length < FILE_HEADER_SIZE + BASIC_HEADER_SIZE) return refuse("the BMP is truncated");
  const field = (name: keyof typeof FIELD) => bytes.readUInt32LE(FIELD[name]);
  const width = bytes.readInt32LE(FIELD.width);
  // A negative height means that the rows run from the top.
  const height = Math.abs(bytes.readInt32LE(FIELD.height));
  if (
    field("headerSize") < BASIC_HEADER_SIZE || field("colours") > 256 || width < 1 || height < 1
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
export const openBmp = (
  sharp: SharpConstructor,
  bytes: Buffer,
): Effect.Effect<Sharp, ImageRefused | ImageSkipped> =>
  Effect.tryMap(importCodec("bmp-ts", () => import("bmp-ts")), {
    try: ({ decode }) => {
      const { data, width, height } = decode(withoutIdleMasks(bytes), { toRGBA: true });
      restoreOpacity(data);
      return sharp(data, { raw: { width, height, channels: 4 } });
    },
    catch: () => new ImageRefused({ reason: "the BMP cannot be decoded" }),
  });

/** bmp-ts obeys a long header's colour masks even where they are unused, and so may all be zero. */
function withoutIdleMasks(bytes: Buffer): Buffer {
  const idle = bytes.readUInt32LE(FIELD.headerSize) > BASIC_HEADER_SIZE &&
    bytes.readUInt32LE(FIELD.compression) === UNCOMPRESSED &&
    [16, 32].includes(bytes.readUInt16LE(FIELD.depth)) &&
    bytes.readUInt32LE(FILE_HEADER_SIZE + BASIC_HEADER_SIZE) === 0;
  if (!idle) return bytes;
  const copy = Buffer.from(bytes);
  copy.writeUInt32LE(BASIC_HEADER_SIZE, FIELD.headerSize);
  return copy;
}

/** bmp-ts gives every pixel an alpha of 0 when the file has no alpha at all. */
function restoreOpacity(rgba: Buffer): void {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== 0) return;
  for (let at = 3; at < rgba.length; at += 4) rgba[at] = 255;
}
