// Records of what the model saw that the public items do not show. They are kept in the store, and
// sealed (encrypted) for clients to keep, so all that these schemas ever wrote must stay readable.
import { Schema } from "effect";
import { asArray, type JsonObject } from "../json.ts";
import { AnyObject, Typed } from "../responses/fields.ts";
import { ResourceLink } from "../tools/resource_links.ts";
import { Cut } from "./cut.ts";

const Text = Schema.TaggedStruct("Text", {
  text: Schema.String,
  document: Schema.optional(Schema.Struct({
    id: Schema.String,
    name: Schema.String,
    shown: Schema.Literal("all", "some", "none"),
  })),
});

/** Its `url` is a media marker, never the bytes. */
const Image = Schema.TaggedStruct("Image", {
  url: Schema.String,
  detail: Schema.optional(Schema.String),
});

const File = Schema.TaggedStruct("File", {
  file: AnyObject,
  mediaId: Schema.optional(Schema.String),
});

const StoredPart = Schema.Union(Text, Image, File);

export const StoredCall = Schema.TaggedStruct("Call", {
  callId: Schema.String,
  name: Schema.String,
  arguments: Schema.String,
  target: Schema.optional(Schema.Struct({ label: Schema.String, name: Schema.String })),
  opaque: Schema.optional(AnyObject),
});

/**
 * A call that the gateway ran or refused, with the result as the model saw it.
 *
 * @example
 * ```ts
 * const wasApproved = (exchange: ToolExchange) => exchange.approvalId !== undefined;
 * ```
 */
export const Exchange = Schema.Struct({
  /** Its item's id. A refused call has no item, but has an id all the same. */
  id: Schema.String,
  approvalId: Schema.optional(Schema.String),
  call: StoredCall,
  result: Schema.Array(StoredPart),
  /** Set if the call surely never reached its server. */
  unsent: Schema.optional(Schema.Literal(true)),
  /** The resources that the result links to, and that `read_resource` may open. */
  links: Schema.optional(Schema.Array(ResourceLink)),
});
export type Exchange = typeof Exchange.Type;

/** The tool calls of one round. Its stored tag is "Memo". */
export const RoundRecord = Schema.TaggedStruct("Memo", {
  /** The upstream's name. Only that upstream is sent the calls' `opaque`. */
  issuer: Schema.String,
  exchanges: Schema.Array(Exchange),
  /** The round's calls to the client's own tools. */
  clientCalls: Schema.Array(
    Schema.Struct({ callId: Schema.String, opaque: Schema.optional(AnyObject) }),
  ),
});
export type RoundRecord = typeof RoundRecord.Type;

const StoredOrigin = Schema.Struct({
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
  Schema.TaggedStruct("Opaque", { item: Typed, parts: Schema.optional(Schema.Array(StoredPart)) }),
);

/** A whole context, except the request's `instructions`. It replaces all earlier items. */
export const Compaction = Schema.TaggedStruct("Compaction", {
  /** The upstream's name. Only that upstream is sent the calls' `opaque`. */
  issuer: Schema.String,
  /** The instructions that the input began with. */
  head: Schema.Array(StoredEntry),
  entries: Schema.Array(StoredEntry),
  /** Round by round, the tools that were found or called. It keeps them loaded. */
  toolHistory: Schema.optional(Schema.Array(Schema.Array(Schema.String))),
  /** The resources that the results of all the replaced turns link to. */
  links: Schema.optional(Schema.Array(ResourceLink)),
});
export type Compaction = typeof Compaction.Type;

/** How every seal begins. The number is the version of the envelope. */
export const SEAL_PREFIX = "sluice1.";

/** @internal Whether an item is there only to carry its `encrypted_content`. */
export const isReasoningWithoutText = ({ type, content, summary }: JsonObject): boolean =>
  type === "reasoning" && asArray(content).length + asArray(summary).length === 0;

/**
 * What an `encrypted_content` can hold.
 *
 * @example
 * ```ts
 * const isCompaction = (contents: SealContents) => contents._tag === "Compaction";
 * ```
 */
export const Sealed = Schema.Union(
  Schema.TaggedStruct("Origin", StoredOrigin.fields),
  RoundRecord,
  Cut,
  Compaction,
);
export type Sealed = typeof Sealed.Type;
