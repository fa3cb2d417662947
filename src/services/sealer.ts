import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from "node:crypto";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { Array, Context, Effect, Layer, Option, Redacted, Schema } from "effect";
import { SEAL_PREFIX, Sealed } from "../domain/conversation/sealed.ts";
import { fromJson } from "../domain/decode.ts";
import { digest } from "../domain/ids.ts";
import type { TenantCache } from "../domain/tenant_cache.ts";
import { escapeName } from "../domain/text.ts";
import { Config } from "./config.ts";
import { HistoryCache } from "./history_cache.ts";
import { Store } from "./store/store.ts";

const CIPHER = "aes-256-gcm";
const IV_LENGTH = 12;
const TAG_LENGTH = 16;

const SealedJson = fromJson(Sealed);
const encode = Schema.encodeSync(SealedJson);
const decode = Schema.decodeOption(SealedJson);

/**
 * Encrypts and decrypts `encrypted_content`, in which clients carry state for the model.
 *
 * @example
 * ```ts
 * const open = (blob: string) => Effect.map(Sealer, (sealer) => sealer.open("ann", blob));
 * ```
 */
export class Sealer extends Context.Tag("sluice/Sealer")<Sealer, {
  readonly seal: (tenant: string, contents: Sealed) => string;
  /** None if the blob was altered, or was sealed with an unknown key or for another tenant. */
  readonly open: (tenant: string, blob: string) => Option.Option<Sealed>;
}>() {
  /** Seals with the first configured key, or with the store's if there is none. Any key opens. */
  static readonly layer: Layer.Layer<Sealer, never, Config | Store> = Layer.effect(
    Sealer,
    Effect.map(
      Effect.all([Config, Store, HistoryCache]),
      ([{ sealKeys }, { sealKey }, { seals }]) =>
        makeSealer(makeTextSealer(sealKeys, sealKey), seals),
    ),
  );
}

const deriveKey = (secret: Redacted.Redacted): Buffer =>
  Buffer.from(hkdfSync("sha256", Redacted.value(secret), "", SEAL_PREFIX, 32));

/** Authenticated with the ciphertext, so that a seal opens only for its own tenant. */
const associatedData = (tenant: string) => Buffer.from(SEAL_PREFIX + escapeName(tenant));

const decrypt = Option.liftThrowable((key: Buffer, tenant: string, sealed: Buffer) => {
  const iv = sealed.subarray(0, IV_LENGTH);
  const decipher = createDecipheriv(CIPHER, key, iv, { authTagLength: TAG_LENGTH })
    .setAAD(associatedData(tenant))
    .setAuthTag(sealed.subarray(-TAG_LENGTH));
  const body = sealed.subarray(IV_LENGTH, -TAG_LENGTH);
  return inflateRawSync(Buffer.concat([decipher.update(body), decipher.final()])).toString();
});

interface TextSealer {
  readonly seal: (owner: string, text: string) => string;
  readonly open: (owner: string, blob: string) => Option.Option<string>;
}

/** Seals with the first configured key, or with the store's if there is none. Any key opens. */
export const makeTextSealer = (
  sealKeys: ReadonlyArray<Redacted.Redacted>,
  storeKey: Redacted.Redacted,
): TextSealer => {
  const keys = Array.map(Array.append(sealKeys, storeKey), deriveKey);
  return {
    seal: (owner, text) => {
      const iv = randomBytes(IV_LENGTH);
      const cipher = createCipheriv(CIPHER, keys[0], iv).setAAD(associatedData(owner));
      const body = [cipher.update(deflateRawSync(text)), cipher.final()];
      return SEAL_PREFIX + Buffer.concat([iv, ...body, cipher.getAuthTag()]).toString("base64url");
    },
    open: (owner, blob) => {
      if (!blob.startsWith(SEAL_PREFIX)) return Option.none();
      const sealed = Buffer.from(blob.slice(SEAL_PREFIX.length), "base64url");
      // Base64 decoding ignores stray characters and spare bits, so check that those are intact.
      if (SEAL_PREFIX + sealed.toString("base64url") !== blob) return Option.none();
      return Array.findFirst(keys, (key) => decrypt(key, owner, sealed));
    },
  };
};

const makeSealer = (
  { seal, open }: TextSealer,
  cache: TenantCache<Sealed>,
): Context.Tag.Service<Sealer> => ({
  seal: (tenant, contents) => seal(tenant, encode(contents)),
  open: (tenant, blob) => {
    const key = digest(blob);
    const cached = cache.get(tenant, key);
    if (cached) return Option.some(cached);
    const opened = Option.flatMap(open(tenant, blob), decode);
    if (Option.isSome(opened)) cache.set(tenant, key, opened.value);
    return opened;
  },
});
