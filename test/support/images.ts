import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { crc32, deflateSync } from "node:zlib";
import sharp, { type Sharp } from "sharp";

/** An image of one colour. Finish it with a format, as in `solid(64, 48).png().toBuffer()`. */
export const solid = (width: number, height: number, background = "#3366cc"): Sharp =>
  sharp({ create: { width, height, channels: 3, background } });

/** Random-looking bytes that depend only on the seed. */
export const noiseBytes = (length: number, seed = 0): Buffer =>
  createHash("shake128", { outputLength: length }).update(String(seed)).digest();

/** An image that does not compress: as a PNG it takes three bytes a pixel. */
export const noise = (width: number, height: number, seed = 0): Sharp =>
  sharp(noiseBytes(width * height * 3, seed), { raw: { width, height, channels: 3 } });

/** An image drawn pixel by pixel. `paint` gives RGB or RGBA. */
export function painted(
  width: number,
  height: number,
  paint: (x: number, y: number) => ReadonlyArray<number>,
): Sharp {
  const channels = paint(0, 0).length === 4 ? 4 : 3;
  const data = Buffer.alloc(width * height * channels);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) data.set(paint(x, y), (y * width + x) * channels);
  }
  return sharp(data, { raw: { width, height, channels } });
}

/** Two frames, red and then blue. */
export async function animation(width: number, height: number): Promise<Sharp> {
  const frames = ["red", "blue"].map((colour) => solid(width, height, colour).png().toBuffer());
  return sharp(await Promise.all(frames), { join: { animated: true } });
}

export function pngChunk(type: string, data: Uint8Array = new Uint8Array()): Buffer {
  const chunk = Buffer.concat([Buffer.alloc(4), Buffer.from(type), data, Buffer.alloc(4)]);
  chunk.writeUInt32BE(data.length);
  chunk.writeUInt32BE(crc32(chunk.subarray(4, -4)), chunk.length - 4);
  return chunk;
}

/** Puts a chunk straight after a PNG's header. */
export const withPngChunk = (png: Buffer, chunk: Buffer): Buffer =>
  Buffer.concat([png.subarray(0, 33), chunk, png.subarray(33)]);

function assemblePng(width: number, height: number, format: Array<number>, rows: Buffer): Buffer {
  const header = Buffer.from([...Buffer.alloc(8), ...format]);
  header.writeUInt32BE(width, 0);
  header.writeUInt32BE(height, 4);
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    pngChunk("IHDR", header),
    pngChunk("IDAT", deflateSync(rows)),
    pngChunk("IEND"),
  ]);
}

/** A valid black PNG of one bit a pixel: a few kilobytes, and quick to make at any size. */
export const blankPng = (width: number, height: number): Buffer =>
  assemblePng(width, height, [1, 0, 0, 0, 0], Buffer.alloc((Math.ceil(width / 8) + 1) * height));

/** An RGBA PNG with a sound header and chunks but next to no pixels, so that a decode soon fails. */
export const hollowPng = (width: number, height: number, { interlaced = false } = {}): Buffer =>
  assemblePng(width, height, [8, 6, 0, 0, Number(interlaced)], Buffer.alloc(16));

interface BmpOptions {
  /** 32 bits a pixel, with masks that declare an alpha channel. */
  readonly alpha?: boolean;
  readonly depth?: 24 | 32;
  readonly headerSize?: 40 | 108 | 124;
  readonly topDown?: boolean;
}

/** An uncompressed BMP, which sharp cannot write. `paint` gives RGB or RGBA. */
export function bmp(
  width: number,
  height: number,
  paint: (x: number, y: number) => ReadonlyArray<number>,
  { alpha = false, depth = alpha ? 32 : 24, headerSize = alpha ? 108 : 40, topDown }: BmpOptions =
    {},
): Buffer {
  const start = 14 + headerSize;
  const stride = Math.ceil(width * depth / 32) * 4;
  const file = Buffer.alloc(start + stride * height);
  file.write("BM");
  file.writeUInt32LE(file.length, 2);
  file.writeUInt32LE(start, 10);
  file.writeUInt32LE(headerSize, 14);
  file.writeInt32LE(width, 18);
  file.writeInt32LE(topDown ? -height : height, 22);
  file.writeUInt16LE(1, 26);
  file.writeUInt16LE(depth, 28);
  if (alpha) {
    file.writeUInt32LE(3, 30);
    [0xff0000, 0xff00, 0xff, 0xff000000].forEach((mask, i) => file.writeUInt32LE(mask, 54 + 4 * i));
  }
  for (let y = 0; y < height; y++) {
    const row = start + (topDown ? y : height - 1 - y) * stride;
    for (let x = 0; x < width; x++) {
      const [r = 0, g = 0, b = 0, a = 0] = paint(x, y);
      file.set(depth === 32 ? [b, g, r, a] : [b, g, r], row + x * depth / 8);
    }
  }
  return file;
}

/** The first box of a HEIC file, which is all that is ever read of one. */
export const heicHeader = (): Buffer => Buffer.from("\0\0\0\x18ftypheic\0\0\0\0mif1heic", "latin1");

/** Opens an image that was sent to a model. */
export const opened = (image: { readonly base64: string }): Sharp =>
  sharp(Buffer.from(image.base64, "base64"), { failOn: "warning" });

/** One pixel of an image that was sent to a model, as RGBA. */
export async function pixelAt(
  image: { readonly base64: string },
  left: number,
  top: number,
): Promise<Array<number>> {
  const pixel = opened(image).extract({ left, top, width: 1, height: 1 });
  return [...await pixel.ensureAlpha().raw().toBuffer()];
}
