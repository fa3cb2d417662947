import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { assert, describe, expect, it } from "vitest";
import { expectFitted } from "../media/support.ts";
import { opened } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { imagesIn } from "../support/model.ts";

const root = process.env.SLUICE_TEST_DATA;
assert(root, "Set SLUICE_TEST_DATA to the folder that holds images/");

const folder = join(root, "images");
const names = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) =>
  /\.\w+$/.test(name)
);
const pngs = names.filter((name) => name.endsWith(".png"));
const jpegs = names.filter((name) => name.endsWith(".jpg"));

const fit = (name: string) => expectFitted(readFileSync(join(folder, name)));

/** Coarse enough to hide the digit that tells the samples apart, but not a turn or a mirroring. */
const thumbnail = (image: { base64: string }) =>
  opened(image).resize(16, 16, { fit: "fill" }).greyscale().raw().toBuffer();

describe("the sample images", () => {
  it("are all here, and all tested", () => {
    expect([pngs.length, jpegs.length, names.length]).toEqual([161, 18, 179]);
  });

  it("all reach the model when a tool returns them", async () => {
    const get = ({ name }) => ({ content: [imageBlock(readFileSync(join(folder, name)))] });
    const script = [calling(...names.map((name) => ["get", { name }])), DONE];
    const upstream = { images: { maxCount: names.length, maxTotalSize: "64 MiB" } };
    const { gateway, model } = await startWithTools(script, { get }, { upstream });
    await gateway.stream();
    expect(imagesIn(model.requests[1])).toHaveLength(names.length);
  });

  it.each(pngs)("%s reaches the model", async (name) => {
    expect((await fit(name)).image.mimeType).toBe("image/png");
  });

  it.each(jpegs)("%s reaches the model upright", async (name) => {
    const { image } = await fit(name);
    const { image: upright } = await fit(name.replace(/\d\.jpg$/, "1.jpg"));
    expect(image).toMatchObject({
      mimeType: "image/jpeg",
      width: upright.width,
      height: upright.height,
    });

    const [actual, expected] = await Promise.all([thumbnail(image), thumbnail(upright)]);
    const distance = actual.reduce(
      (sum, value, at) => sum + Math.abs(value - (expected[at] ?? 0)),
      0,
    );
    expect(distance / actual.length).toBeLessThan(3);
  });
});
