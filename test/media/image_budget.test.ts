import { setImmediate } from "node:timers/promises";
import { Effect, Exit, Fiber, Logger, LogLevel } from "effect";
import sharp from "sharp";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { checkStructure } from "../../src/domain/media/image_format.ts";
import { SLICE, type Sliced } from "../../src/domain/slices.ts";
import { withNewAccount } from "../../src/services/admission/in_flight.ts";
import { runCooperatively } from "../../src/services/fibers.ts";
import {
  cacheKey,
  ImageBudget,
  makeFitCache,
} from "../../src/services/media/images/image_budget.ts";
import { blankPng, bmp, hollowPng, noise, pngChunk, withPngChunk } from "../support/images.ts";
import { fitAll, LIMITS, omitted, spiedFitter } from "./support.ts";

describe("the cache", () => {
  it("is not needed for the same source to give the same bytes", async () => {
    const sources = [
      await noise(900, 700).png().toBuffer(),
      await noise(900, 700).jpeg().toBuffer(),
    ];
    const first = await fitAll(sources, { maxEdge: 500 });
    expect(first).toMatchObject([{ _tag: "Fitted" }, { _tag: "Fitted" }]);
    expect(await fitAll(sources, { maxEdge: 500 })).toEqual(first);
  });

  it("saves a later turn the decode, whatever the outcome was", async () => {
    const { run, decodes } = spiedFitter();
    const sources = [blankPng(64, 48), blankPng(2100, 48), hollowPng(2100, 48)];
    const first = await run(sources);
    expect(await run(sources.map((source) => new Uint8Array(source)))).toEqual(first);
    expect(decodes.started).toBe(3);
  });

  it("gives no tenant what another's image has left in it", async () => {
    const { fit, decodes } = spiedFitter();
    for (const tenant of ["ann", "bob", "ann", "bob"]) {
      await Effect.runPromise(withNewAccount(tenant)(fit([blankPng(64, 48)], LIMITS)));
    }
    expect(decodes.started).toBe(2);
  });

  it("passes a re-encoded image with no decode, and gives what a cold cache gives", async () => {
    const { run, decodes } = spiedFitter();
    const fits = await run([await noise(2100, 48).jpeg().toBuffer(), blankPng(100, 6000)]);
    const copies = fits.flatMap(({ images }) => images).map(({ base64 }) =>
      Buffer.from(base64, "base64")
    );
    const before = decodes.started;
    expect(await run(copies)).toEqual(await fitAll(copies));
    expect(decodes.started).toBe(before);
  });

  it.each([{ maxEdge: 50 }, { maxSize: 100 }, { webp: false }])(
    "misses when the limits differ: %o",
    async (other) => {
      const { run } = spiedFitter();
      const source = await noise(64, 48).webp().toBuffer();
      const first = await run([source], { webp: true });
      expect(await run([source], { webp: true, ...other })).not.toEqual(first);
    },
  );

  it("serves callers that queued for the same source", async () => {
    const { run, decodes } = spiedFitter();
    await Promise.all(Array.from({ length: 10 }, () => run([blankPng(2100, 48)])));
    expect(decodes.started).toBeLessThanOrEqual(2);
  });

  it("is bounded by bytes, and evicts the least recently used entry", () => {
    const entry = (size: number) => {
      const image = { mimeType: "image/png", base64: "A".repeat(size), width: 1, height: 1 };
      return { outcome: { _tag: "Fitted", images: [image] }, costs: [] } as const;
    };
    const cache = makeFitCache(250_000);
    cache.set("ann", "a", entry(100_000));
    cache.set("ann", "b", entry(100_000));
    cache.get("ann", "a");
    cache.set("ann", "c", entry(100_000));
    cache.set("ann", "too large", entry(250_000));
    expect(["a", "b", "c", "too large"].filter((key) => cache.get("ann", key))).toEqual(["a", "c"]);

    for (let key = 0; key < 100; key++) cache.set("ann", String(key), entry(0));
    expect(cache.get("ann", "0")).toBeUndefined();
  });
});

describe("the concurrency limit", () => {
  it("counts running jobs of interrupted callers, and starts none of their queued jobs", async () => {
    const gate = Effect.unsafeMakeLatch();
    const { fit, run, decodes } = spiedFitter(() => Effect.runPromise(gate.await));
    const start = (index: number) => Effect.runFork(fit([blankPng(64 + index, 48)], LIMITS));

    const working = [0, 1].map(start);
    await expect.poll(() => decodes.running).toBe(2);
    const queued = [2, 3, 4].map(start);
    for (let turn = 0; turn < 10; turn++) await setImmediate();
    // The gate is still shut, so this returns only if no caller waits for its job.
    for (const caller of [...working, ...queued]) {
      expect(Exit.isInterrupted(await Effect.runPromise(Fiber.interrupt(caller)))).toBe(true);
    }

    const later = [5, 6].map((index) => run([blankPng(64 + index, 48)]));
    // Enough work on the thread pool for a caller that wrongly had a permit to reach its decode.
    for (let turn = 0; turn < 20; turn++) await sharp(blankPng(64, 48)).metadata();
    expect(decodes.started).toBe(2);

    gate.unsafeOpen();
    expect((await Promise.all(later)).flat()).toMatchObject([{ _tag: "Fitted" }, {
      _tag: "Fitted",
    }]);
    expect(decodes).toMatchObject({ started: 4, peak: 2 });
  });
});

describe("work on a large source", () => {
  const filler = Buffer.alloc(32 * SLICE);
  const oneChunk = withPngChunk(blankPng(1, 1), pngChunk("paDd", filler));
  const manyChunks = withPngChunk(
    blankPng(1, 1),
    Buffer.alloc(filler.length / 2 * 3, pngChunk("paDd")),
  );
  const jpeg = Buffer.alloc(filler.length, Buffer.from([0xff, 0]));

  it.each<[string, () => Sliced<unknown>]>([
    ["hashing", () => cacheKey(filler, LIMITS)],
    ["a PNG of one chunk", () => checkStructure("image/png", oneChunk)],
    ["a PNG of many chunks", () => checkStructure("image/png", manyChunks)],
    ["a JPEG", () => checkStructure("image/jpeg", jpeg)],
  ])("yields to the event loop: %s", async (_, work) => {
    const fiber = Effect.runFork(runCooperatively(work));
    let turns = 0;
    for (; fiber.unsafePoll() === null; turns++) await setImmediate();
    expect(turns).toBeGreaterThanOrEqual(30);
  });
});

describe("loading", () => {
  const broken = (name: string) => {
    const load = vi.fn(() => {
      throw new Error("no binary for this platform");
    });
    vi.doMock(name, load);
    onTestFinished(() => vi.doUnmock(name));
    return load;
  };
  const fitWith = (layer: typeof ImageBudget.layer, sources: ReadonlyArray<Uint8Array>) =>
    Effect.flatMap(ImageBudget, ({ fit }) => fit(sources, LIMITS)).pipe(
      Effect.provide(layer),
      Logger.withMinimumLogLevel(LogLevel.None),
      Effect.runPromise,
    );

  it("imports sharp only for a real image, and omits the image if that fails", async () => {
    const load = broken("sharp");
    expect(await fitWith(ImageBudget.layerExclusive, [])).toEqual([]);
    await fitWith(ImageBudget.layerExclusive, [Buffer.from("junk")]);
    expect(load).not.toHaveBeenCalled();
    expect(await fitWith(ImageBudget.layer, [blankPng(64, 48)])).toEqual([
      omitted("the image library sharp failed to load"),
    ]);
  });

  it("needs bmp-ts only for a BMP", async () => {
    broken("bmp-ts");
    const sources = [blankPng(2100, 48), bmp(64, 48, () => [0, 0, 0])];
    expect(await fitWith(ImageBudget.layer, sources)).toMatchObject([
      { _tag: "Fitted" },
      omitted("the image library bmp-ts failed to load"),
    ]);
  });

  it("changes sharp's process-wide settings only in the exclusive layer", async () => {
    const settings = () => [sharp.concurrency(), sharp.cache().items.max];
    sharp.concurrency(3);
    sharp.cache({ items: 7 });
    await fitWith(ImageBudget.layer, [blankPng(64, 48)]);
    expect(settings()).toEqual([3, 7]);
    await fitWith(ImageBudget.layerExclusive, [blankPng(64, 48)]);
    expect(settings()).toEqual([1, 0]);
  });
});
