import { describe, expect, it } from "vitest";
import {
  blankPng,
  bmp,
  heicHeader,
  hollowPng,
  noise,
  noiseBytes,
  solid,
} from "../support/images.ts";
import { expectFitted, fitAll, fitOne, omitted, spiedFitter } from "./support.ts";

const UNSUPPORTED = "the data is not in a supported image format";
const UNDECODABLE = omitted("the PNG cannot be decoded");
const OVER_BUDGET = omitted("the result's images exceed 256 million pixels in all");

describe("a corrupt or unsupported image", () => {
  it.each([
    ["nothing", Buffer.alloc(0), "the image is empty"],
    ["junk", noiseBytes(1000), UNSUPPORTED],
    [
      "SVG",
      Buffer.from('<svg width="64" height="64"/>'),
      UNSUPPORTED,
    ],
    ["HEIC", heicHeader(), "HEIC cannot be decoded; use PNG or JPEG"],
    ["a bare signature", Buffer.from("GIF89a"), "the GIF's header cannot be read"],
    ["a PNG short of pixels", hollowPng(64, 48), "the PNG cannot be decoded"],
  ])("is omitted, and its neighbour is not: %s", async (_, source, reason) => {
    expect(await fitAll([source, blankPng(64, 48)])).toMatchObject([omitted(reason), {
      _tag: "Fitted",
    }]);
  });

  it.each([
    ["PNG", () => noise(200, 200).png().toBuffer()],
    ["JPEG", () => noise(200, 200).jpeg().toBuffer()],
    ["JPEG", () => noise(200, 200).jpeg({ progressive: true }).toBuffer()],
    ["WebP", () => noise(200, 200).webp().toBuffer()],
    ["BMP", () => Promise.resolve(bmp(200, 200, () => [1, 2, 3]))],
  ])("is reported as truncated wherever it is cut: %s", async (name, make) => {
    const source = await make();
    const cuts = [20, 40, source.length >> 1, -12, -1].map((end) => source.subarray(0, end));
    expect(await fitAll(cuts, { webp: true })).toEqual(
      cuts.map(() => omitted(`the ${name} is truncated`)),
    );
  });

  it.each(["gif", "tiff", "avif"] as const)("is omitted if it is half of a %s", async (format) => {
    const source = await noise(100, 100).toFormat(format).toBuffer();
    expect(await fitOne(source.subarray(0, source.length >> 1))).toMatchObject({ _tag: "Omitted" });
  });

  it("is still truncated if it contains a thumbnail's end marker", async () => {
    const jpeg = await noise(200, 200).jpeg().toBuffer();
    const thumbnail = await solid(8, 8).jpeg().toBuffer();
    const segment = Buffer.from([0xff, 0xe5, 0, 0, ...thumbnail]);
    segment.writeUInt16BE(segment.length - 2, 2);
    const source = Buffer.concat([jpeg.subarray(0, 2), segment, jpeg.subarray(2)]);
    expect((await expectFitted(source)).change).toBeUndefined();
    expect(await fitOne(source.subarray(0, -100))).toEqual(omitted("the JPEG is truncated"));
  });

  it("is never sent unchanged when a JPEG has lost the middle of its data", async () => {
    const jpeg = await noise(200, 200).jpeg().toBuffer();
    const source = Buffer.concat([jpeg.subarray(0, 5000), jpeg.subarray(-2)]);
    expect(await fitOne(source)).not.toMatchObject({
      images: [{ base64: source.toString("base64") }],
    });
  });
});

describe("the pixel limits", () => {
  it("refuse 81 million pixels without a decode", async () => {
    const { run, decodes } = spiedFitter();
    expect(await run([blankPng(9000, 9000)])).toEqual([
      omitted("the PNG is 9000×9000, over the limit of 64 million pixels"),
    ]);
    expect(decodes.started).toBe(0);
  });

  it("allow exactly 64 million", async () => {
    expect((await expectFitted(blankPng(8000, 8000))).change).toBe(
      "resized from 8000×8000 to 2000×2000",
    );
    expect(await fitOne(blankPng(8000, 8001))).toEqual(
      omitted("the PNG is 8000×8001, over the limit of 64 million pixels"),
    );
  });

  it("give the size of an image past sharp's own limit", async () => {
    expect(await fitOne(hollowPng(50_000, 50_000))).toEqual(
      omitted("the PNG is 50000×50000, over the limit of 64 million pixels"),
    );
  });

  it("try an interlaced PNG of 128 MiB, and none larger", async () => {
    const sources = [4096, 4097].map((height) => hollowPng(8192, height, { interlaced: true }));
    expect(await fitAll(sources)).toEqual([
      UNDECODABLE,
      omitted("the PNG is 8192×4097 and must be decoded whole, which takes over 128 MiB"),
    ]);
  });

  it("refuse a progressive JPEG of over 128 MiB", async () => {
    const source = await solid(64, 48).jpeg({ progressive: true }).toBuffer();
    const sizeAt = source.indexOf(Buffer.from([0xff, 0xc2])) + 5;
    source.writeUInt16BE(7000, sizeAt);
    source.writeUInt16BE(7000, sizeAt + 2);
    expect(await fitOne(source)).toEqual(
      omitted("the JPEG is 7000×7000 and must be decoded whole, which takes over 128 MiB"),
    );
  });

  it("judge a compressed BMP by its header", async () => {
    const source = bmp(4, 4, () => [0, 0, 0]);
    source.writeInt32LE(6000, 18);
    source.writeInt32LE(6000, 22);
    source.writeUInt32LE(1, 30);
    expect(await fitOne(source)).toEqual(
      omitted("the BMP is 6000×6000 and must be decoded whole, which takes over 128 MiB"),
    );
  });
});

describe("the pixel budget of one result", () => {
  const full = hollowPng(8000, 8000);
  const small = blankPng(64, 48);

  it("is spent by decodes that fail, and is reset for the next result", async () => {
    const { run } = spiedFitter();
    expect(await run([full, full, full, full, small])).toEqual([
      ...Array(4).fill(UNDECODABLE),
      OVER_BUDGET,
    ]);
    expect(await run([small])).toMatchObject([{ _tag: "Fitted" }]);
  });

  it("skips an image that exceeds it without a decode, and accepts a smaller one", async () => {
    const { run, decodes } = spiedFitter();
    const large = [7996, 7997, 7998, 7999, 8000].map((height) => hollowPng(8000, height));
    expect((await run([...large, small])).slice(4)).toMatchObject([OVER_BUDGET, {
      _tag: "Fitted",
    }]);
    expect(decodes.started).toBe(5);
  });

  it("is not spent by an image that is refused from its header", async () => {
    const junk = Array(10).fill([hollowPng(9000, 9000), full.subarray(0, -1)]).flat();
    expect((await fitAll([...junk, small])).at(-1)).toMatchObject({ _tag: "Fitted" });
  });

  it("runs out at the same image whether or not the images are cached", async () => {
    // It meets the limits, so it is decoded twice: to check it, and then to try to re-encode it.
    const twice = hollowPng(2000, 2000);
    const sources = [full, full, full, hollowPng(8000, 7000), twice, small];
    const cold = await fitAll(sources);
    expect(cold.slice(4)).toEqual([UNDECODABLE, OVER_BUDGET]);

    const { run } = spiedFitter();
    for (const source of sources) await run([source]);
    expect(await run(sources)).toEqual(cold);
  });

  it("lets hundreds of small images pass unchanged", async () => {
    const sources = Array.from({ length: 200 }, (_, index) => blankPng(32 + index, 32));
    expect(await fitAll(sources)).toMatchObject(
      sources.map((source) => ({ images: [{ base64: source.toString("base64") }] })),
    );
  });
});
