import { expect, test } from "vitest";
import { imagesIn, refusal } from "../support/model.ts";
import { countsIn, startRefusing, withImages } from "./refusing_model.ts";

test.each([
  [400, "Image count 6 exceeds limit 5 per request.", 5],
  [400, "Model only supports text input", 0],
  [400, "At most 0 image(s) may be provided in one prompt. (parameter=image)", 0],
  [400, "Too many images provided. This model supports up to 3 images", 3],
  [400, "Exceeded maximum number of images (4) allowed in the request.", 4],
  [500, "this model only supports one image while more than one image requested", 1],
  [500, "this model is missing data required for image input", 0],
  [404, "No endpoints found that support image input", 0],
  // These two are in no table.
  [400, "messages.1: you sent 6 images, and 2 is the most", 2],
  [400, "We run this one text-only, so no image_url please", 0],
])(
  "a %i that says %j is read at once, and holds for other images",
  async (status, message, limit) => {
    const { ask } = await startRefusing((body) =>
      imagesIn(body).length > limit && refusal(status, message)
    );
    const first = countsIn(await ask(await withImages(6)));
    expect(first).toEqual([6, limit]);
    expect(countsIn(await ask(await withImages(6, 1)))).toEqual([limit]);
  },
);

test("an overflow that speaks of images is no limit on them", async () => {
  let isFull = true;
  const { gateway, ask } = await startRefusing(() =>
    isFull && refusal(
      400,
      "The decoder prompt (length 9000) is longer than the maximum model length of 8192. " +
        "For image inputs, the number of image tokens depends on the number of images.",
    )
  );
  const request = await withImages(2);
  expect((await gateway.refused(request)).code).toBe("context_length_exceeded");
  isFull = false;
  expect(countsIn(await ask(request))).toEqual([2]);
});

test("images that are refused without a word about them do not wedge the conversation", async () => {
  const { ask } = await startRefusing((body) =>
    imagesIn(body).length > 0 && refusal(400, "messages[0].content must be a string")
  );
  const request = await withImages(1);
  const { last } = await ask(request);
  expect(last.messages[0].content).toMatch(/^Look\..*refused it/s);
  expect((await ask(request)).sent).toEqual([last]);
});
