import { Schema } from "effect";
import { AnyObject, Typed } from "../responses/fields.ts";
import { KeptCall, KeptPart } from "./memo.ts";

export const Origin = Schema.Struct({
  issuer: Schema.String,
  field: Schema.optional(Schema.String),
  opaque: Schema.optional(AnyObject),
});

const KeptEntry = Schema.Union(
  Schema.TaggedStruct("Message", {
    role: Schema.Literal("system", "user", "assistant"),
    parts: Schema.Array(KeptPart),
    phase: Schema.optional(Schema.String),
    aside: Schema.optional(Schema.Literal("note", "summary")),
  }),
  Schema.TaggedStruct("Reasoning", {
    text: Schema.String,
    summary: Schema.Array(Schema.String),
    origin: Schema.optional(Origin),
  }),
  KeptCall,
  Schema.TaggedStruct("Result", { callId: Schema.String, parts: Schema.Array(KeptPart) }),
  Schema.TaggedStruct("Opaque", { item: Typed }),
);

/** A whole context but for the request's `instructions`. Nothing before its item is needed. */
export const Compaction = Schema.TaggedStruct("Compaction", {
  /** The upstream's name. No other is sent the calls' `opaque`. */
  issuer: Schema.String,
  /** The instructions that the input began with. */
  head: Schema.Array(KeptEntry),
  entries: Schema.Array(KeptEntry),
});
export type Compaction = typeof Compaction.Type;
