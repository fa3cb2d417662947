import { Schema } from "effect";
import { Compaction, StoredOrigin } from "./compaction.ts";
import { Cut } from "./cut.ts";
import { RoundRecord } from "./memo.ts";

/** How every seal begins. The number is the version of the envelope. */
export const SEAL_PREFIX = "sluice1.";

/** What an `encrypted_content` can hold. Clients keep these, so none may become unreadable. */
export const Sealed = Schema.Union(
  Schema.TaggedStruct("Origin", StoredOrigin.fields),
  RoundRecord,
  Cut,
  Compaction,
);
export type Sealed = typeof Sealed.Type;
