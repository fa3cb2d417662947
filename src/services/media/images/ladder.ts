import type { Size } from "./geometry.ts";
import type { Format } from "./source.ts";

/** One way to encode decoded pixels. */
export type Rung =
  | { readonly format: "PNG"; readonly scale: number }
  | { readonly format: "JPEG"; readonly scale: number; readonly quality: number };

const SHRINK_STEP = 0.8;

/** Shrinking takes neither edge below this, where a note serves the model better. */
const FLOOR = 256;

/** The encodings to try until one meets the byte limit, from the most faithful to the smallest. */
export function ladder(source: Format, { width, height }: Size): ReadonlyArray<Rung> {
  const rungs: Array<Rung> = [
    source === "JPEG" ? { format: "JPEG", scale: 1, quality: 90 } : { format: "PNG", scale: 1 },
  ];
  const least = Math.min(1, FLOOR / Math.min(width, height));
  for (let scale = 1; scale > least; scale *= SHRINK_STEP) {
    rungs.push({ format: "JPEG", scale, quality: 85 });
  }
  return [...rungs, { format: "JPEG", scale: least, quality: 85 }];
}
