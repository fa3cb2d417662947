import { Effect, Either } from "effect";
import type { SharpConstructor } from "sharp";
import type { FittedImage, ImageFit, ImageLimits } from "../../../domain/media/media.ts";
import { type Charge, makeAllowance } from "./allowance.ts";
import type { ImageSkipped } from "./errors.ts";
import { fitImage, type Verdict } from "./fit_image.ts";
import type { Size } from "./geometry.ts";
import { observeFit } from "./observe_fit.ts";
import { paced } from "./pacing.ts";
import { identify, mimeTypeOf, type Source } from "./source.ts";
import { cacheKey, VerdictCache } from "./verdict_cache.ts";

/** Half of libuv's pool. Four jobs would fill it, and stall file reads and DNS behind them. */
const PERMITS = 2;
const CACHE_SIZE = 128 * 2 ** 20;

type Fit = (
  sources: ReadonlyArray<Uint8Array>,
  limits: ImageLimits,
) => Effect.Effect<ReadonlyArray<ImageFit>>;

/** Puts `fitImage` behind what all callers share: one import of sharp, the permits and the cache. */
export const makeFitter = (
  loadSharp: Effect.Effect<SharpConstructor, ImageSkipped>,
): Effect.Effect<Fit> =>
  Effect.gen(function* () {
    // Uninterruptible, or the first caller's interruption would be cached as the result.
    const sharpOnce = Effect.uninterruptible(yield* Effect.cached(loadSharp));
    const permits = yield* Effect.makeSemaphore(PERMITS);
    const cache = new VerdictCache(CACHE_SIZE);

    // A detached fiber owns the permit. An interrupted caller leaves at once, while that fiber
    // stops queueing or, if sharp is already at work, keeps the permit until the job has ended.
    const withPermit = <A, E>(work: Effect.Effect<A, E>) =>
      Effect.disconnect(permits.withPermits(1)(work));

    /** What was just encoded comes back on every later turn, and needs no decode to pass. */
    const vouchFor = Effect.fnUntraced(
      function* (images: ReadonlyArray<FittedImage>, limits: ImageLimits) {
        for (const { base64, width, height } of images) {
          const key = yield* paced(() => cacheKey(Buffer.from(base64, "base64"), limits));
          cache.set(key, {
            verdict: { _tag: "Passed", size: { width, height } },
            charges: [width * height],
          });
        }
      },
    );

    const judgeAfresh = Effect.fnUntraced(
      function* (key: string, source: Source, limits: ImageLimits, charge: Charge) {
        const charges: Array<number> = [];
        const record: Charge = (pixels) => Effect.tap(charge(pixels), () => charges.push(pixels));
        const verdict = yield* fitImage(yield* sharpOnce, source, limits, record);
        cache.set(key, { verdict, charges });
        if (verdict._tag === "Fitted") yield* vouchFor(verdict.images, limits);
        return verdict;
      },
    );

    const judge = Effect.fnUntraced(
      function* (source: Source, limits: ImageLimits, charge: Charge) {
        const key = yield* paced(() => cacheKey(source.bytes, limits));

        // A hit pays what the miss paid, so that no outcome depends on what is cached.
        const unlessCached = (miss: Effect.Effect<Verdict, ImageSkipped>) =>
          Effect.suspend(() => {
            const hit = cache.get(key);
            return hit ? Effect.as(Effect.forEach(hit.charges, charge), hit.verdict) : miss;
          });

        // Another caller may have judged the same source while this one queued.
        return yield* unlessCached(
          withPermit(unlessCached(judgeAfresh(key, source, limits, charge))),
        );
      },
    );

    const fitOne = (bytes: Uint8Array, limits: ImageLimits, charge: Charge) =>
      Either.match(identify(bytes), {
        onLeft: (reason) => Effect.succeed(omitted(reason)),
        onRight: (source) =>
          Effect.match(judge(source, limits, charge), {
            onFailure: ({ reason }) => omitted(reason),
            onSuccess: (verdict) =>
              verdict._tag === "Passed" ? passed(source, verdict.size) : verdict,
          }),
      });

    // One at a time, so that the allowance always runs out at the same image.
    return (sources, limits) =>
      Effect.flatMap(
        makeAllowance,
        (charge) =>
          Effect.forEach(sources, (bytes) => observeFit(bytes, fitOne(bytes, limits, charge))),
      );
  });

const omitted = (reason: string): ImageFit => ({ _tag: "Omitted", reason });

const passed = ({ format, bytes }: Source, size: Size): ImageFit => ({
  _tag: "Fitted",
  images: [{ mimeType: mimeTypeOf(format), base64: bytes.toString("base64"), ...size }],
});
