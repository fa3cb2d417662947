import { Schema } from "effect";
import { AnyObject } from "../wire/fields.ts";
import { Memo } from "./memo.ts";

/** How every seal begins. The number is the version of the envelope. */
export const SEAL_PREFIX = "sluice1.";

const Origin = Schema.TaggedStruct("Origin", {
  issuer: Schema.String,
  field: Schema.optional(Schema.String),
  opaque: Schema.optional(AnyObject),
});

/** What an `encrypted_content` can hold. Clients keep these, so none may become unreadable. */
export const Sealed = Schema.Union(Origin, Memo);
export type Sealed = typeof Sealed.Type;
