// Bounds the cost of fitting images, with a cache, a concurrency limit and a budget of pixels.
import { Context, Effect, Exit, Layer } from "effect";
import type { FittedImage, ImageFit, ImageLimits } from "../../../domain/media/media.ts";
import { digestInSlices, type Sliced } from "../../../domain/slices.ts";
import { makeTenantCache, type TenantCache } from "../../../domain/tenant_cache.ts";
import { currentAccount } from "../../admission/in_flight.ts";
import { makeTenantPermits } from "../../admission/tenant_permits.ts";
import { runCooperatively } from "../../fibers.ts";
import { metrics } from "../../telemetry/metrics.ts";
import { startSpan } from "../../telemetry/spans.ts";
import { ImageRefused, ImageSkipped, importSharp } from "./codec.ts";
import { fitImage, type FitOutcome, type SpendPixels } from "./fit_image.ts";
import { identify, mimeTypeOf, type Source } from "./source.ts";

/** Four jobs would fill libuv's thread pool, and stall file reads and DNS lookups. */
const MAX_CONCURRENT_JOBS = 3;
/** One fewer, so that a tenant's queue of images never holds up another tenant's image. */
const MAX_JOBS_PER_TENANT = 2;
const MAX_PIXELS_PER_RESULT = 256_000_000;
const MAX_CACHE_SIZE = 128 * 2 ** 20;

/** Counted for a cache entry's key and objects, so that entries with no image are bounded too. */
const ENTRY_OVERHEAD = 4096;

/** Gives each job one thread, and turns off sharp's operation cache, which only holds memory. */
const importSharpExclusively = Effect.tap(importSharp, (sharp) => {
  sharp.cache(false);
  sharp.concurrency(1);
});

/**
 * Makes images safe to send to a model, whose provider would refuse a bad one on every turn.
 *
 * @example
 * ```ts
 * const GatewayLive = Gateway.layer({}, { services: ImageBudget.layerExclusive });
 * ```
 */
export class ImageBudget extends Context.Tag("sluice/ImageBudget")<ImageBudget, {
  /**
   * Fits the images of one tool result, and returns a result for each, in order. They share a
   * budget of pixels to decode. The same sources and limits always give the same bytes.
   */
  readonly fit: (
    sources: ReadonlyArray<Uint8Array>,
    limits: ImageLimits,
  ) => Effect.Effect<ReadonlyArray<ImageFit>>;
}>() {
  /** Loads sharp on first use, and leaves its process-wide settings to the host program. */
  static readonly layer: Layer.Layer<ImageBudget> = Layer.effect(
    ImageBudget,
    Effect.suspend(() => makeImageBudget(importSharp)),
  );

  /** For a process in which nothing else uses sharp: also sets its process-wide settings. */
  static readonly layerExclusive: Layer.Layer<ImageBudget> = Layer.effect(
    ImageBudget,
    Effect.suspend(() => makeImageBudget(importSharpExclusively)),
  );
}

/** All callers share one import of sharp and the limits on jobs. Each tenant has its own cache. */
export const makeImageBudget = Effect.fnUntraced(function* (
  loadSharp: typeof importSharp,
): Effect.fn.Return<Context.Tag.Service<ImageBudget>> {
  // Uninterruptible, or the first caller's interruption would be cached as the result.
  const getSharp = Effect.uninterruptible(yield* Effect.cached(loadSharp));
  const withPermit = makeTenantPermits(MAX_CONCURRENT_JOBS, MAX_JOBS_PER_TENANT);
  const cache = makeFitCache(MAX_CACHE_SIZE);

  // A sharp job cannot be cancelled. With `disconnect` an interrupted caller returns at once, while
  // a background fiber keeps the permit until the job has ended.
  const runJob = <A, E>(work: Effect.Effect<A, E>) => Effect.disconnect(withPermit(work));

  const fitAndCache = Effect.fnUntraced(
    function* (key: string, source: Source, limits: ImageLimits, spend: SpendPixels) {
      const costs: Array<number> = [];
      const spendAndRecord: SpendPixels = (pixels) =>
        Effect.tap(spend(pixels), () => costs.push(pixels));
      const fitted = fitImage(yield* getSharp, source, limits, spendAndRecord);
      const outcome = yield* Effect.catchTag(fitted, "ImageRefused", omit);
      const { tenant } = yield* currentAccount;
      cache.set(tenant, key, { outcome, costs });
      // A re-encoded image comes back on every later turn. Caching it now saves that decode.
      for (const { base64, width, height } of imagesOf(outcome)) {
        const next = yield* runCooperatively(() => cacheKey(Buffer.from(base64, "base64"), limits));
        const size = { width, height };
        cache.set(tenant, next, { outcome: { _tag: "Unchanged", size }, costs: [width * height] });
      }
      return outcome;
    },
  );

  const fitOne = Effect.fnUntraced(
    function* (bytes: Uint8Array, limits: ImageLimits, spend: SpendPixels) {
      const source = yield* identify(bytes);
      const { tenant } = yield* currentAccount;
      const key = yield* runCooperatively(() => cacheKey(bytes, limits));

      // A hit spends as many pixels as the miss did, so that the cache never changes a result.
      const cachedOr = (onMiss: Effect.Effect<FitOutcome, ImageSkipped>) =>
        Effect.suspend(() => {
          const hit = cache.get(tenant, key);
          return hit ? Effect.as(Effect.forEach(hit.costs, spend), hit.outcome) : onMiss;
        });

      // Look twice, since another caller may fit the same image while this one waits for a permit.
      const onMiss = runJob(cachedOr(fitAndCache(key, source, limits, spend)));
      return toImageFit(source, yield* cachedOr(onMiss));
    },
    Effect.catchAll(omit),
    withTelemetry,
  );

  return {
    fit: (sources, limits) =>
      Effect.suspend(() => {
        const spend = makePixelBudget();
        // One image at a time, so that the budget always runs out at the same one.
        return Effect.forEach(sources, (bytes) => fitOne(bytes, limits, spend));
      }),
  };
});

const omit = ({ reason }: ImageRefused | ImageSkipped) =>
  Effect.succeed<ImageFit>({ _tag: "Omitted", reason });

function toImageFit({ format, bytes }: Source, outcome: FitOutcome): ImageFit {
  if (outcome._tag !== "Unchanged") return outcome;
  const image = { mimeType: mimeTypeOf(format), base64: bytes.toString("base64"), ...outcome.size };
  return { _tag: "Fitted", images: [image] };
}

/** The budget of one tool result. A refusal costs nothing, so a smaller image may still follow. */
const makePixelBudget = (): SpendPixels => {
  const reason = `the result's images exceed ${MAX_PIXELS_PER_RESULT / 1e6} million pixels in all`;
  let left = MAX_PIXELS_PER_RESULT;
  return (pixels) =>
    Effect.suspend(() => {
      if (pixels > left) return new ImageSkipped({ reason });
      left -= pixels;
      return Effect.void;
    });
};

/** Counts one image and gives it a span, which includes its wait for a permit. */
const withTelemetry = (fit: Effect.Effect<ImageFit>, bytes: Uint8Array): Effect.Effect<ImageFit> =>
  Effect.acquireUseRelease(
    startSpan("fit_image", { "sluice.image.size": bytes.length }),
    () => fit,
    ({ end }, exit) =>
      Effect.sync(() => {
        const status = Exit.isSuccess(exit) ? exit.value._tag.toLowerCase() : "cancelled";
        end({ "sluice.status": status });
        metrics.images({ status }, 1);
      }),
  );

interface CachedFit {
  readonly outcome: FitOutcome;
  /** The pixels that each decode took from the budget. */
  readonly costs: ReadonlyArray<number>;
}

/** A cache of at most `maxSize` bytes. If tenants shared entries, a fast answer would reveal one. */
export const makeFitCache = (maxSize: number): TenantCache<CachedFit> => {
  const sizeOf = ({ outcome }: CachedFit) =>
    imagesOf(outcome).reduce((size, image) => size + image.base64.length, ENTRY_OVERHEAD);
  return makeTenantCache(maxSize, sizeOf, { maxEntrySize: maxSize });
};

const imagesOf = (outcome: FitOutcome): ReadonlyArray<FittedImage> =>
  outcome._tag === "Fitted" ? outcome.images : [];

export function* cacheKey(bytes: Uint8Array, limits: ImageLimits): Sliced<string> {
  return [yield* digestInSlices(bytes), limits.maxEdge, limits.maxSize, limits.webp].join();
}
