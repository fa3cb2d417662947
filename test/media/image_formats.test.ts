import sharp from "sharp";
import { assert, describe, expect, it } from "vitest";
import { decodeBase64 } from "../../src/domain/media/base64.ts";
import { sniffImageType } from "../../src/domain/media/image_format.ts";
import {
  animation,
  bmp,
  heicHeader,
  noise,
  opened,
  painted,
  pixelAt,
  pngChunk,
  solid,
  withPngChunk,
} from "../support/images.ts";
import { expectFitted, fitOne, LIMITS, near, omitted } from "./support.ts";

const RED = [255, 0, 0, 255];
const BLUE = [0, 0, 255, 255];

describe("an image that already meets the limits", () => {
  it.each([
    ["a PNG", "image/png", () => noise(64, 48).png()],
    ["a palette PNG", "image/png", () => noise(64, 48).png({ palette: true })],
    ["an interlaced PNG", "image/png", () => noise(64, 48).png({ progressive: true })],
    ["a JPEG", "image/jpeg", () => noise(64, 48).jpeg()],
    ["a progressive JPEG", "image/jpeg", () => noise(64, 48).jpeg({ progressive: true })],
    ["a WebP, where allowed", "image/webp", () => noise(64, 48).webp()],
  ])("passes byte for byte: %s", async (_, mimeType, make) => {
    const source = await make().toBuffer();
    expect(await fitOne(source, { webp: true })).toStrictEqual({
      _tag: "Fitted",
      images: [{ mimeType, base64: source.toString("base64"), width: 64, height: 48 }],
    });
  });

  it("passes when it is a view into a larger buffer", async () => {
    const source = await noise(64, 48).png().toBuffer();
    const { image } = await expectFitted(new Uint8Array([1, 2, ...source, 3]).subarray(2, -1));
    expect(image.base64).toBe(source.toString("base64"));
  });

  it("is measured by its canonical base64, to the byte", async () => {
    const png = await solid(64, 48).png().toBuffer();
    const ofLength = (length: number) =>
      withPngChunk(png, pngChunk("paDd", Buffer.alloc(length - png.length - 12)));
    const largest = LIMITS.maxSize / 4 * 3;

    const canonical = ofLength(largest).toString("base64");
    const unwrapped = decodeBase64(canonical.replace(/.{76}/g, "$&\r\n"));
    assert(unwrapped);
    expect((await expectFitted(unwrapped)).image.base64 === canonical).toBe(true);
    expect((await expectFitted(ofLength(largest + 1))).change).toBe("re-encoded at 64×48");
  });
});

describe("an image that a provider might refuse", () => {
  it.each(
    [["tiff", "TIFF"], ["gif", "GIF"], ["avif", "AVIF"], ["webp", "WebP"]] as const,
  )("becomes a PNG of its own size: %s", async (format, name) => {
    const { image, change } = await expectFitted(
      await solid(64, 48, "red").toFormat(format).toBuffer(),
    );
    expect(change).toBe(`re-encoded at 64×48; converted from ${name} to PNG`);
    expect(await pixelAt(image, 63, 47)).toEqual(near(...RED));
  });

  it.each(
    [["gif", "frame"], ["webp", "frame"], ["tiff", "page"]] as const,
  )("is cut to its first frame: %s", async (format, unit) => {
    const source = await (await animation(64, 48)).toFormat(format).toBuffer();
    const { image, change } = await expectFitted(source, { webp: true });
    expect(image).toMatchObject({ mimeType: "image/png", width: 64, height: 48 });
    expect(change).toContain(`only the first ${unit} is shown`);
    expect(await pixelAt(image, 0, 0)).toEqual(near(...RED));
  });

  it("loses its animation if it is an APNG", async () => {
    const control = pngChunk("acTL", Buffer.from([0, 0, 0, 2, 0, 0, 0, 0]));
    const { image, change } = await expectFitted(
      withPngChunk(await solid(64, 48).png().toBuffer(), control),
    );
    expect(change).toBe("re-encoded at 64×48; only the first frame is shown");
    expect(Buffer.from(image.base64, "base64").includes("acTL")).toBe(false);
  });

  it("goes from CMYK to RGB and stays a JPEG", async () => {
    const source = await solid(64, 48, "#808080").toColourspace("cmyk").jpeg().toBuffer();
    const { image } = await expectFitted(source);
    expect(image.mimeType).toBe("image/jpeg");
    expect(await pixelAt(image, 0, 0)).toEqual(near(128, 128, 128, 255));
  });

  it.each(["rgb16", "grey16"])("goes from 16 bits to 8: %s", async (space) => {
    const source = await solid(64, 48, "#808080").toColourspace(space).png().toBuffer();
    expect((await sharp(source).metadata()).depth).toBe("ushort");
    expect(await pixelAt((await expectFitted(source)).image, 0, 0)).toEqual(
      near(128, 128, 128, 255),
    );
  });

  it.each(
    [
      [2, 96, 64, [95, 0]],
      [3, 96, 64, [95, 63]],
      [4, 96, 64, [0, 63]],
      [5, 64, 96, [0, 0]],
      [6, 64, 96, [63, 0]],
      [7, 64, 96, [63, 95]],
      [8, 64, 96, [0, 95]],
    ] as const,
  )("is turned upright from EXIF orientation %i", async (orientation, w, h, [x, y]) => {
    const marked = painted(96, 64, (x, y) => x < 32 && y < 32 ? RED : BLUE);
    const { image, change } = await expectFitted(
      await marked.withMetadata({ orientation }).jpeg().toBuffer(),
    );
    expect(change).toBe(`re-encoded at ${w}×${h}; turned upright`);
    expect(await pixelAt(image, x, y)).toEqual(near(...RED));
  });

  it("is re-encoded if it is a JPEG with harmless stray bytes", async () => {
    const jpeg = await noise(64, 48).jpeg().toBuffer();
    const scan = jpeg.indexOf(Buffer.from([0xff, 0xda]));
    const source = Buffer.concat([
      jpeg.subarray(0, scan),
      Buffer.from("stray"),
      jpeg.subarray(scan),
    ]);
    expect((await expectFitted(source)).change).toBe("re-encoded at 64×48");
  });

  it("is re-encoded if it is a PNG with a bad checksum after its pixels", async () => {
    const source = await noise(64, 48).png().toBuffer();
    source.writeUInt32BE(0, source.length - 4);
    expect((await expectFitted(source)).change).toBe("re-encoded at 64×48");
  });
});

describe("a BMP", () => {
  it.each(
    [
      ["24 bits", {}],
      ["rows from the top", { topDown: true }],
      ["32 bits and no alpha", { depth: 32 }],
      ["a long header whose masks are unused", { depth: 32, headerSize: 124 }],
    ] as const,
  )("becomes an opaque PNG: %s", async (_, options) => {
    const source = bmp(65, 48, (_x, y) => y < 24 ? [255, 0, 0] : [0, 0, 255], options);
    const { image, change } = await expectFitted(source);
    expect(change).toBe("re-encoded at 65×48; converted from BMP to PNG");
    expect([await pixelAt(image, 0, 0), await pixelAt(image, 64, 47)]).toEqual([RED, BLUE]);
  });

  it.each([false, true])("is whole though decoded in bands (top down: %s)", async (topDown) => {
    const paint = (x: number, y: number) => [x & 255, y & 255, y >> 8];
    const { image } = await expectFitted(bmp(501, 300, paint, { topDown }));
    const expected = await painted(501, 300, paint).raw().toBuffer();
    expect(expected.equals(await opened(image).removeAlpha().raw().toBuffer())).toBe(true);
  });

  it("may be run-length encoded, with a palette", async () => {
    const header = bmp(1, 1, () => []).subarray(0, 54);
    const palette = [0, 0, 255, 0, 255, 0, 0, 0];
    const rows = Array.from({ length: 40 }, () => [20, 0, 20, 1, 0, 0]).flat();
    const source = Buffer.from([...header, ...palette, ...rows]);
    // The pixels' offset, width, height, depth, compression, the pixels' size, and the colours.
    const fields = { 10: 62, 18: 40, 22: 40, 28: 8, 30: 1, 34: rows.length, 46: 2 };
    for (const [at, value] of Object.entries(fields)) source.writeUInt16LE(value, Number(at));

    const { image } = await expectFitted(source);
    expect([await pixelAt(image, 0, 0), await pixelAt(image, 39, 39)]).toEqual([RED, BLUE]);
    expect(await fitOne(source.subarray(0, -6))).toEqual(omitted("the BMP is truncated"));
  });

  it("keeps an alpha channel that is really there", async () => {
    const { image } = await expectFitted(bmp(64, 48, (x) => [255, 0, 0, x * 4], { alpha: true }));
    expect(await pixelAt(image, 50, 0)).toEqual([255, 0, 0, 200]);
  });
});

const latin1 = (text: string) => Buffer.from(text, "latin1");

describe("sniffImageType", () => {
  it.each(["png", "jpeg", "gif", "webp", "tiff", "avif"] as const)(
    "recognises %s from 64 bytes",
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
  ])("recognises %s", (_, bytes, type) => {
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
