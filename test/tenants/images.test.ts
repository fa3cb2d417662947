import { Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { ImageBudget } from "../../src/mod.ts";
import { LIMITS, spiedFitter } from "../media/support.ts";
import { ANN, answerOf, apiKeys, BOB, startWithModel } from "../support/gateway.ts";
import { blankPng } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { DONE } from "../support/mcp.ts";

const withImage = (width) => {
  const image_url = `data:image/png;base64,${blankPng(width, 48).toString("base64")}`;
  return { input: [{ role: "user", content: [{ type: "input_image", image_url }] }] };
};

test("one tenant's queue of images does not hold up another tenant's image", async () => {
  const gate = latch();
  let isHeld = true;
  const { fit, decodes } = spiedFitter(() => isHeld ? gate.opened : Promise.resolve());
  let asked = 0;
  const counted = (...args) => Effect.suspend(() => (asked++, fit(...args)));
  const { gateway } = await startWithModel(() => DONE, {
    apiKeys,
    options: { services: Layer.succeed(ImageBudget, { fit: counted }) },
  });

  const queued = [0, 1, 2, 3, 4, 5].map((i) => gateway.create(withImage(LIMITS.maxEdge + i), ANN));
  await expect.poll(() => [asked, decodes.running]).toEqual([6, 2]);
  isHeld = false;
  expect(answerOf(await gateway.create(withImage(64), BOB))).toBe("Done.");
  expect(decodes).toMatchObject({ started: 3, running: 2 });

  gate.open();
  expect((await Promise.all(queued)).map(answerOf)).toEqual(Array(6).fill("Done."));
});
