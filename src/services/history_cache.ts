// An agent sends its whole history with every turn. What Sluice has worked out for an item is kept
// here under a key that stands for the item's content, so no entry is ever out of date.
import { Context, Effect, Layer } from "effect";
import type { HistoryItem } from "../domain/conversation/history.ts";
import type { Sealed } from "../domain/conversation/sealed.ts";
import {
  type CachedText,
  makeTextCache,
  sizeOfCachedText,
  type TextCache,
} from "../domain/conversation/text_cache.ts";
import { sizeOfValue } from "../domain/json.ts";
import type { FittedImage } from "../domain/media/media.ts";
import { makeTenantCache, type TenantCache } from "../domain/tenant_cache.ts";
import { Config } from "./config.ts";

/** Requests share the values, so nothing may change them. */
interface Caches {
  /** A part of a stored item, by the item's hash. */
  readonly items: TenantCache<HistoryItem>;
  /** Long texts, with their tokens, digests and JSON. */
  readonly texts: TenantCache<CachedText>;
  /** What a seal holds, by the seal's hash. */
  readonly seals: TenantCache<Sealed>;
  /** Images that fit an upstream's limits as they are, with placeholders for their base64. */
  readonly fits: TenantCache<ReadonlyArray<FittedImage>>;
  /** The base64 of stored media, by its placeholder. */
  readonly base64: TenantCache<Uint8Array>;
}

/** The bytes of an entry's key, and of its place in a map. */
const ENTRY_SIZE = 256;

/** A larger entry would push out too many others. */
const MAX_ENTRY_SHARE = 1 / 4;

const makeCache = <A>(maxSize: number, sizeOf: (value: A) => number): TenantCache<A> =>
  makeTenantCache<A>(maxSize, (value) => ENTRY_SIZE + sizeOf(value), {
    maxEntrySize: maxSize * MAX_ENTRY_SHARE,
  });

/** Each kind has its own share, or a few conversations' screenshots would push out all else. */
const makeCaches = (maxSize: number): Caches => ({
  items: makeCache<HistoryItem>(maxSize * 3 / 16, sizeOfValue),
  texts: makeCache(maxSize * 5 / 16, sizeOfCachedText),
  seals: makeCache<Sealed>(maxSize * 2 / 16, sizeOfValue),
  fits: makeCache<ReadonlyArray<FittedImage>>(maxSize * 1 / 16, sizeOfValue),
  base64: makeCache(maxSize * 5 / 16, ({ length }) => length),
});

/** Holds up to `limits.historyCache`, shared fairly among tenants. The default keeps nothing. */
export class HistoryCache extends Context.Reference<HistoryCache>()("sluice/HistoryCache", {
  defaultValue: () => makeCaches(0),
}) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    HistoryCache,
    Effect.map(Config, ({ limits }) => makeCaches(limits.historyCache)),
  );
}

export const textCacheOf = (tenant: string): Effect.Effect<TextCache> =>
  Effect.map(HistoryCache, ({ texts }) => makeTextCache(texts, tenant));
