import { Effect } from "effect";
import sharp, { type SharpConstructor, type SharpOptions } from "sharp";
import { assert, expect } from "vitest";
import type { FittedImage, ImageFit, ImageLimits } from "../../src/domain/media/media.ts";
import { ImageBudget, makeImageBudget } from "../../src/services/media/images/image_budget.ts";
import { opened } from "../support/images.ts";

export const LIMITS: ImageLimits = { maxEdge: 2000, maxSize: 5 * 2 ** 20, webp: false };

/** Fits one result's images with a new service, so that nothing is cached. */
export const fitAll = (sources: ReadonlyArray<Uint8Array>, limits: Partial<ImageLimits> = {}) =>
  Effect.flatMap(ImageBudget, ({ fit }) => fit(sources, { ...LIMITS, ...limits })).pipe(
    Effect.provide(ImageBudget.layer),
    Effect.runPromise,
  );

export async function fitOne(source: Uint8Array, limits?: Partial<ImageLimits>): Promise<ImageFit> {
  const [fit] = await fitAll([source], limits);
  assert(fit);
  return fit;
}

/** Fits a source that must reach the model, and checks all that is promised of every such image. */
export async function expectFitted(source: Uint8Array, overrides: Partial<ImageLimits> = {}) {
  const limits = { ...LIMITS, ...overrides };
  const fit = await fitOne(source, limits);
  if (fit._tag === "Omitted") assert.fail(fit.reason);
  for (const image of fit.images) await expectSendable(image, limits);
  const [image] = fit.images;
  assert(image);
  return { ...fit, image };
}

async function expectSendable(image: FittedImage, limits: ImageLimits) {
  const { width, height } = image;
  const metadata = await opened(image).metadata();
  expect(metadata).toMatchObject({ width, height, depth: "uchar", mediaType: image.mimeType });
  expect(["png", "jpeg", ...limits.webp ? ["webp"] : []]).toContain(metadata.format);
  expect(metadata.space).not.toBe("cmyk");
  expect(metadata.orientation ?? 1).toBe(1);
  expect(Math.max(width, height)).toBeLessThanOrEqual(limits.maxEdge);
  expect(Math.min(width, height)).toBeGreaterThanOrEqual(32);
  expect(image.base64.length).toBeLessThanOrEqual(limits.maxSize);
  await opened(image).raw().toBuffer();
}

export const omitted = (reason: string): ImageFit => ({ _tag: "Omitted", reason });

/** A fitter on the real sharp that counts decodes of sources. Each waits for `before`, if given. */
export function spiedFitter(before?: () => Promise<void>) {
  const decodes = { started: 0, running: 0, peak: 0 };
  const watched = (input: Uint8Array, options: SharpOptions) => {
    const image = sharp(input, options);
    if (options.raw) return image;
    const toBuffer = image.toBuffer.bind(image);
    return Object.assign(image, {
      toBuffer: async (...args: Parameters<typeof toBuffer>) => {
        decodes.started++;
        decodes.peak = Math.max(decodes.peak, ++decodes.running);
        await before?.();
        return toBuffer(...args).finally(() => decodes.running--);
      },
    });
  };
  const { fit } = Effect.runSync(makeImageBudget(Effect.succeed(watched as SharpConstructor)));
  return {
    decodes,
    fit,
    run: (sources: ReadonlyArray<Uint8Array>, limits: Partial<ImageLimits> = {}) =>
      Effect.runPromise(fit(sources, { ...LIMITS, ...limits })),
  };
}

/** Matches a colour that has been through a lossy encoding. */
export const near = (...rgba: Array<number>) => rgba.map((value) => expect.closeTo(value, -1.5));
