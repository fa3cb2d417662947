import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { Context, Layer, Option, Schema } from "effect";
import type { ReasoningOrigin } from "../domain/context.ts";
import { AnyObject } from "../domain/wire/fields.ts";

const PREFIX = "sluice1.";
const CIPHER = "aes-256-gcm";
const IV_LENGTH = 12;
const TAG_LENGTH = 16;

const Contents = Schema.parseJson(Schema.Struct({
  issuer: Schema.String,
  field: Schema.optional(Schema.String),
  opaque: Schema.optional(AnyObject),
}));

/** Makes and opens the `encrypted_content` in which a client carries an upstream's reasoning. */
export class Sealer extends Context.Tag("sluice/Sealer")<Sealer, {
  readonly seal: (tenant: string, origin: ReasoningOrigin) => string;
  /** Gives nothing for a blob that was altered, or made by anyone else or for another tenant. */
  readonly open: (tenant: string, blob: string) => Option.Option<ReasoningOrigin>;
}>() {
  /** Seals under a key that lasts as long as the Layer. */
  static readonly layer: Layer.Layer<Sealer> = Layer.sync(Sealer, () => withKey(randomBytes(32)));
}

const withKey = (key: Uint8Array): Context.Tag.Service<Sealer> => {
  const decrypt = Option.liftThrowable((tenant: string, sealed: Buffer) => {
    const iv = sealed.subarray(0, IV_LENGTH);
    const decipher = createDecipheriv(CIPHER, key, iv, { authTagLength: TAG_LENGTH })
      .setAAD(Buffer.from(PREFIX + tenant))
      .setAuthTag(sealed.subarray(-TAG_LENGTH));
    const body = sealed.subarray(IV_LENGTH, -TAG_LENGTH);
    return Buffer.concat([decipher.update(body), decipher.final()]).toString();
  });

  return {
    seal: (tenant, origin) => {
      const iv = randomBytes(IV_LENGTH);
      const cipher = createCipheriv(CIPHER, key, iv).setAAD(Buffer.from(PREFIX + tenant));
      const body = [cipher.update(JSON.stringify(origin)), cipher.final()];
      return PREFIX + Buffer.concat([iv, ...body, cipher.getAuthTag()]).toString("base64url");
    },
    open: (tenant, blob) =>
      blob.startsWith(PREFIX)
        ? decrypt(tenant, Buffer.from(blob.slice(PREFIX.length), "base64url")).pipe(
          Option.flatMap(Schema.decodeOption(Contents)),
        )
        : Option.none(),
  };
};
