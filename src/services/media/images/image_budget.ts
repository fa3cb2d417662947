import { Context, Effect, Layer } from "effect";
import type { ImageFit, ImageLimits } from "../../../domain/media/media.ts";
import { importSharp } from "./codec.ts";
import { makeFitter } from "./fitter.ts";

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
    Effect.map(makeFitter(importSharp), (fit) => ({ fit })),
  );

  /** For a process in which nothing else uses sharp: also sets its process-wide settings. */
  static readonly layerExclusive: Layer.Layer<ImageBudget> = Layer.effect(
    ImageBudget,
    Effect.map(makeFitter(importSharpExclusively), (fit) => ({ fit })),
  );
}
