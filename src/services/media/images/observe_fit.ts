import { Effect, Exit } from "effect";
import type { ImageFit } from "../../../domain/media/media.ts";
import { metrics } from "../../telemetry/metrics.ts";
import { startSpan } from "../../telemetry/spans.ts";

/** Gives the fitting of one image a span, which includes its wait for a permit, and counts it. */
export const observeFit = (
  source: Uint8Array,
  fit: Effect.Effect<ImageFit>,
): Effect.Effect<ImageFit> =>
  Effect.acquireUseRelease(
    startSpan("fit_image", { "sluice.image.size": source.length }),
    () => fit,
    ({ end }, exit) =>
      Effect.sync(() => {
        const status = Exit.isSuccess(exit) ? exit.value._tag.toLowerCase() : "cancelled";
        end({ "sluice.status": status });
        metrics.images({ status }, 1);
      }),
  );
