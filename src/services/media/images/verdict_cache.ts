import { createHash } from "node:crypto";
import { SLICE, type Sliced } from "../../../domain/media/image_format.ts";
import type { ImageLimits } from "../../../domain/media/media.ts";
import type { Verdict } from "./fit_image.ts";

/** A verdict, with the pixels charged for each decode on the way to it. */
export interface CachedVerdict {
  readonly verdict: Verdict;
  readonly charges: ReadonlyArray<number>;
}

/** Stands for an entry's key and objects, so that verdicts without images are bounded too. */
const ENTRY_OVERHEAD = 4096;

export function* cacheKey(bytes: Uint8Array, limits: ImageLimits): Sliced<string> {
  const hash = createHash("sha256");
  for (let at = 0; at < bytes.length; at += SLICE) {
    hash.update(bytes.subarray(at, at + SLICE));
    yield;
  }
  return [hash.digest("base64"), limits.maxEdge, limits.maxSize, limits.webp].join();
}

/** Keeps the verdicts used most recently. Effect's `Cache` counts entries; this counts bytes. */
export class VerdictCache {
  /** A Map iterates in the order of insertion, which here is the order of last use. */
  readonly #entries = new Map<string, CachedVerdict>();
  readonly #capacity: number;
  #size = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get(key: string): CachedVerdict | undefined {
    const entry = this.#entries.get(key);
    if (entry !== undefined) this.set(key, entry);
    return entry;
  }

  set(key: string, entry: CachedVerdict): void {
    if (sizeOf(entry) > this.#capacity) return;
    this.#delete(key);
    this.#entries.set(key, entry);
    this.#size += sizeOf(entry);
    for (const oldest of this.#entries.keys()) {
      if (this.#size <= this.#capacity) break;
      this.#delete(oldest);
    }
  }

  #delete(key: string): void {
    const entry = this.#entries.get(key);
    if (entry === undefined) return;
    this.#entries.delete(key);
    this.#size -= sizeOf(entry);
  }
}

function sizeOf({ verdict }: CachedVerdict): number {
  const images = verdict._tag === "Fitted" ? verdict.images : [];
  return images.reduce((size, image) => size + image.base64.length, ENTRY_OVERHEAD);
}
