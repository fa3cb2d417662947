import { describe, expect, it } from "vitest";
import { sniffImageType } from "../../src/domain/media/image_format.ts";
import { bmp, heicHeader, solid } from "../support/images.ts";

const latin1 = (text: string) => Buffer.from(text, "latin1");

describe("sniffImageType", () => {
  it.each(["png", "jpeg", "gif", "webp", "tiff", "avif"] as const)(
    "knows %s from 64 bytes",
    async (format) => {
      const bytes = await solid(16, 16).toFormat(format).toBuffer();
      expect(sniffImageType(bytes.subarray(0, 64))).toBe(`image/${format}`);
    },
  );

  it.each([
    ["BMP", bmp(1, 1, () => [0, 0, 0]), "image/bmp"],
    ["HEIC", heicHeader(), "image/heic"],
    ["big-endian TIFF", latin1("MM\0*\0\0\0\x08"), "image/tiff"],
    ["AVIF under a generic brand", latin1("\0\0\0\x18ftypmif1\0\0\0\0mif1avif"), "image/avif"],
  ])("knows %s", (_, bytes, type) => {
    expect(sniffImageType(bytes)).toBe(type);
  });

  it.each([
    ["nothing", ""],
    ["half a signature", "\x89PNG"],
    ["text that starts like a BMP", "BMW makes cars and motorcycles"],
    ["a WAV file", "RIFF\x24\0\0\0WAVEfmt "],
    ["an MP4 file", "\0\0\0\x18ftypisom\0\0\0\0isommp41"],
    ["SVG", "<svg/>"],
    ["SVG with a comment that looks like a box", "<!--ftypavif--><svg/>"],
  ])("does not take %s for an image", (_, text) => {
    expect(sniffImageType(latin1(text))).toBeUndefined();
  });
});
