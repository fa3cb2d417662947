import { describe, expect, it } from "vitest";
import { encodingAttempts } from "../../src/services/media/images/fit_image.ts";
import { blankPng, noise, noiseBytes, painted, pixelAt, solid } from "../support/images.ts";
import { expectFitted, fitOne, near, omitted, spiedFitter } from "./support.ts";

describe("the edge limit", () => {
  it("resizes a 4K screenshot and gives both sizes", async () => {
    const { image, change } = await expectFitted(await solid(3840, 2160).png().toBuffer());
    expect(image).toMatchObject({ mimeType: "image/png", width: 2000, height: 1125 });
    expect(change).toBe("resized from 3840×2160 to 2000×1125");
  });

  it("passes the longest edge allowed and resizes one pixel more", async () => {
    expect((await expectFitted(blankPng(2000, 100))).change).toBeUndefined();
    expect((await expectFitted(blankPng(2001, 100))).change).toBe(
      "resized from 2001×100 to 2000×100",
    );
  });

  it("keeps a JPEG a JPEG, and measures it upright", async () => {
    const source = await solid(800, 400).withMetadata({ orientation: 6 }).jpeg().toBuffer();
    const { image, change } = await expectFitted(source, { maxEdge: 400 });
    expect(image).toMatchObject({ mimeType: "image/jpeg", width: 200, height: 400 });
    expect(change).toBe("resized from 400×800 to 200×400; turned upright");
  });

  it("keeps transparency and colour through a resize", async () => {
    const source = await painted(400, 400, () => [200, 100, 0, 128]).png().toBuffer();
    const { image } = await expectFitted(source, { maxEdge: 300 });
    expect(await pixelAt(image, 150, 150)).toEqual(near(200, 100, 0, 128));
  });
});

describe("the byte limit", () => {
  it("tries JPEG at the same size before shrinking", async () => {
    const { change } = await expectFitted(await noise(600, 600).png().toBuffer(), {
      maxSize: 500_000,
    });
    expect(change).toBe("re-encoded at 600×600; converted from PNG to JPEG");
  });

  it("then shrinks by a fifth at a step, from one decode", async () => {
    const { run, decodes } = spiedFitter();
    expect(await run([await noise(600, 600).png().toBuffer()], { maxSize: 130_000 })).toMatchObject(
      [
        { change: "resized from 600×600 to 384×384; converted from PNG to JPEG" },
      ],
    );
    expect(decodes.started).toBe(1);
  });

  it("stops with the shorter edge at 256 px", () => {
    const edges = (height: number) =>
      encodingAttempts("PNG", { width: 1000, height }).map(({ scale }) =>
        Math.round(height * scale)
      );
    expect(edges(600)).toEqual([600, 600, 480, 384, 307, 256]);
    expect(edges(100)).toEqual([100, 100]);
  });

  it("omits an image that is still too large at that size", async () => {
    expect(await fitOne(await noise(600, 600).png().toBuffer(), { maxSize: 10_000 })).toEqual(
      omitted("the PNG is over the limit of 10000 bytes at every useful size"),
    );
  });

  it("keeps black text on transparency readable as a JPEG", async () => {
    // Noise hidden under the transparency makes the PNG too large.
    const hidden = noiseBytes(300 * 300);
    const text = painted(
      300,
      300,
      (x, y) => y % 64 < 16 ? [0, 0, 0, 255] : [(hidden[y * 300 + x] ?? 0) % 16, 0, 0, 0],
    );
    const { image } = await expectFitted(await text.png().toBuffer(), { maxSize: 20_000 });
    expect(image.mimeType).toBe("image/jpeg");
    expect(await pixelAt(image, 100, 8)).toEqual(near(0, 0, 0, 255));
    expect(await pixelAt(image, 100, 40)).toEqual(near(255, 255, 255, 255));
  });
});

describe("a very thin image", () => {
  it.each([
    [1, 1, 32, 32],
    [31, 100, 32, 100],
    [2000, 1, 2000, 32],
    [100_000, 1, 2000, 32],
  ])("of %i×%i is padded to %i×%i", async (w, h, width, height) => {
    expect((await expectFitted(blankPng(w, h))).image).toMatchObject({ width, height });
  });

  it("passes at 32 px and at 200:1, and is padded past that", async () => {
    const limits = { maxEdge: 8000 };
    expect((await expectFitted(blankPng(6400, 32), limits)).change).toBeUndefined();
    expect((await expectFitted(blankPng(6401, 32), limits)).image.height).toBe(33);
  });

  it("keeps its coordinates", async () => {
    const { image, change } = await expectFitted(await solid(4, 8, "red").png().toBuffer());
    expect(change).toBe(
      "re-encoded at 4×8; padded on the right to a width of 32 px; padded below to a height of 32 px",
    );
    expect(await pixelAt(image, 3, 7)).toEqual([255, 0, 0, 255]);
    expect(await pixelAt(image, 4, 8)).toEqual([255, 255, 255, 255]);
  });
});

describe("a tall page", () => {
  /** Each row's colour encodes its number. */
  const page = (height: number) => painted(40, height, (_x, y) => [y >> 8, y & 255, 0]);
  const rowAt = async (image: { base64: string }, top: number) => {
    const [high = 0, low = 0] = await pixelAt(image, 0, top);
    return high * 256 + low;
  };

  it("is cut into overlapping strips at its own scale", async () => {
    const { images, change } = await expectFitted(await page(5000).png().toBuffer());
    const spans = images.map(async (s) => [await rowAt(s, 0), await rowAt(s, s.height - 1)]);
    expect(await Promise.all(spans)).toEqual([[0, 1999], [1936, 3935], [3872, 4999]]);
    expect(change).toBe(
      "re-encoded at 40×5000; cut from top to bottom into 3 strips that overlap by 64 px",
    );
  });

  it("is decoded once", async () => {
    const { run, decodes } = spiedFitter();
    expect(await run([blankPng(1280, 15_000)])).toMatchObject([{ images: { length: 8 } }]);
    expect(decodes.started).toBe(1);
  });

  it("says which rows eight strips leave out", async () => {
    expect((await expectFitted(blankPng(40, 15_552))).change).not.toContain("left out");
    const { images, change } = await expectFitted(blankPng(40, 20_000));
    expect(images.map((strip) => strip.height)).toEqual(Array(8).fill(2000));
    expect(change).toContain("rows 15553 to 20000 of the original are left out");
  });

  it("is first scaled to the limit if it is too wide, and counts the original's rows", async () => {
    const { image, change } = await expectFitted(blankPng(600, 6000), { maxEdge: 300 });
    expect(image).toMatchObject({ width: 300, height: 300 });
    expect(change).toMatch(/^resized from 600×6000 to 300×3000; .* rows 3905 to 6000 /);
  });

  it("is cut after it is turned upright", async () => {
    const sideways = page(20_000).rotate(270).withMetadata({ orientation: 6 });
    const { images } = await expectFitted(await sideways.png().toBuffer());
    const tops = await Promise.all(images.map((strip) => rowAt(strip, 0)));
    expect(tops).toEqual([0, 1, 2, 3, 4, 5, 6, 7].map((index) => index * 1936));
  });

  it.each([
    ["at half scale", 100, 600, 1],
    ["just under half scale", 100, 601, 3],
    ["at 3:1", 300, 900, 1],
    ["just over 3:1", 300, 901, 4],
    ["lying on its side", 3000, 400, 1],
  ])("is cut only below half scale and over 3:1: %s", async (_, width, height, count) => {
    expect((await expectFitted(blankPng(width, height), { maxEdge: 300 })).images).toHaveLength(
      count,
    );
  });

  it("is still cut under an edge limit no larger than the overlap", async () => {
    expect((await expectFitted(blankPng(40, 160), { maxEdge: 64 })).images).toHaveLength(3);
  });
});
