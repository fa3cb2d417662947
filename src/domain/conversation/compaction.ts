import { Schema } from "effect";
import { AnyObject, Typed } from "../responses/fields.ts";
import { StoredCall, StoredPart } from "./memo.ts";

export const StoredOrigin = Schema.Struct({
  issuer: Schema.String,
  field: Schema.optional(Schema.String),
  opaque: Schema.optional(AnyObject),
});

const StoredEntry = Schema.Union(
  Schema.TaggedStruct("Message", {
    role: Schema.Literal("system", "user", "assistant"),
    parts: Schema.Array(StoredPart),
    phase: Schema.optional(Schema.String),
    aside: Schema.optional(Schema.Literal("note", "summary")),
  }),
  Schema.TaggedStruct("Reasoning", {
    text: Schema.String,
    summary: Schema.Array(Schema.String),
    origin: Schema.optional(StoredOrigin),
  }),
  StoredCall,
  Schema.TaggedStruct("Result", { callId: Schema.String, parts: Schema.Array(StoredPart) }),
  Schema.TaggedStruct("Opaque", { item: Typed }),
);

/** A whole context but for the request's `instructions`. Nothing before its item is needed. */
export const Compaction = Schema.TaggedStruct("Compaction", {
  /** The upstream's name. No other is sent the calls' `opaque`. */
  issuer: Schema.String,
  /** The instructions that the input began with. */
  head: Schema.Array(StoredEntry),
  entries: Schema.Array(StoredEntry),
});
export type Compaction = typeof Compaction.Type;
