// Most of an agent's prompt is long texts that its last turn had too. Comparing such a text with the
// earlier one takes a small part of the time that counting, hashing or encoding it does.
import { digest } from "../ids.ts";
import { toWellFormedJson } from "../json.ts";
import { sizeInMemory } from "../json_text.ts";
import { hasPlaceholder } from "../media/placeholder.ts";
import type { TenantCache } from "../tenant_cache.ts";
import { textTokens } from "./text_tokens.ts";

/** What one tenant's texts come to. A text that is seen again is not read again. */
export interface TextCache {
  readonly tokens: (text: string) => number;
  readonly digest: (text: string) => string;
  /** The digest of a text without its white space. */
  readonly looseDigest: (text: string) => string;
  /** A text as a JSON string in UTF-8, or `undefined` if it is not one that is kept. */
  readonly json: (text: string) => Uint8Array | undefined;
}

export interface CachedText {
  readonly text: string;
  readonly tokens?: number;
  readonly digest?: string;
  readonly looseDigest?: string;
  readonly json?: Uint8Array;
}

export const sizeOfCachedText = ({ text, json }: CachedText): number =>
  sizeInMemory(text) + (json?.length ?? 0);

/** A shorter text is read as fast as it is looked up. Stored digests depend on this length. */
export const isLongText = (text: string): boolean => text.length >= 256;

/** A longer text is most likely an image's base64, and would push out hundreds of others. */
const MAX_LENGTH = 256 * 1024;

export const makeTextCache = (cache: TenantCache<CachedText>, tenant: string): TextCache => {
  /** Gives one field of a text's entry, and works it out if it is missing. */
  const cached = <Field extends Exclude<keyof CachedText, "text">>(
    field: Field,
    compute: (text: string) => CachedText[Field],
    text: string,
  ): CachedText[Field] => {
    if (!isLongText(text) || text.length > MAX_LENGTH) return undefined;
    const key = sampleOf(text);
    const found = cache.get(tenant, key);
    // A text may be a slice of a much longer one, which only a copy does not keep in memory.
    const entry: CachedText = found?.text === text ? found : { text: structuredClone(text) };
    if (entry[field] !== undefined) return entry[field];
    const value = compute(text);
    cache.set(tenant, key, { ...entry, [field]: value });
    return value;
  };
  return {
    tokens: (text) => cached("tokens", textTokens, text) ?? textTokens(text),
    digest: (text) => cached("digest", digest, text) ?? digest(text),
    looseDigest: (text) => cached("looseDigest", looseDigest, text) ?? looseDigest(text),
    json: (text) => cached("json", encode, text),
  };
};

const looseDigest = (text: string): string => digest(text.replace(/\s+/g, ""));

/** Not `Buffer.from`, whose small results each keep a shared pool in memory. */
const encode = (text: string): Uint8Array | undefined =>
  hasPlaceholder(text) ? undefined : new TextEncoder().encode(toWellFormedJson(text));

const SAMPLES = 32;
const FNV_PRIME = 0x01000193;

/**
 * A hash of a text's start, its end and some characters between. Texts with one key only take each
 * other's place. The text itself would be a bad key, as V8 hashes a long string by its length alone.
 */
const sampleOf = (text: string): string => {
  const { length } = text;
  const step = Math.floor(length / SAMPLES);
  let hash = 0;
  for (let i = 0; i < SAMPLES; i++) {
    hash = Math.imul(hash ^ text.charCodeAt(i), FNV_PRIME);
    hash = Math.imul(hash ^ text.charCodeAt(i * step + (step >> 1)), FNV_PRIME);
    hash = Math.imul(hash ^ text.charCodeAt(length - 1 - i), FNV_PRIME);
  }
  return `${length}:${hash}`;
};
