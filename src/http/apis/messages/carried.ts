// What a client carries for Sluice from turn to turn, in ids and in the opaque fields of thinking
// blocks. Clients keep these for good, so all that this ever wrote must stay readable.
import { Option, Schema } from "effect";
import { digest } from "../../../domain/ids.ts";
import { sizeOnceParsed } from "../../../domain/json_text.ts";

const PREFIX = "sluice-items1.";

/** Only its text counts towards the request's memory, so it must not grow much when parsed. */
const MAX_GROWTH = 4;
const SMALL_SIZE = 1024;

const Texts = Schema.Array(Schema.String);

/** A reasoning item. Its seal, if any, holds a tool round, a cut or an upstream's signature. */
const CarriedItem = Schema.Struct({
  /** Absent if it is the text of the block. */
  content: Schema.optional(Texts),
  summary: Texts,
  seal: Schema.optional(Schema.String),
});
export type CarriedItem = typeof CarriedItem.Type;

const Carried = Schema.Struct({
  items: Schema.Array(CarriedItem),
  /** Set if the items came before the message's first block. */
  leading: Schema.optional(Schema.Literal(true)),
});
export type Carried = typeof Carried.Type;

const decode = Schema.decodeOption(Schema.parseJson(Carried));

/** The `signature` of a thinking block, or the `data` of a redacted one. */
export const pack = (carried: Carried): string =>
  PREFIX + Buffer.from(JSON.stringify(carried)).toString("base64url");

export const isOwn = (packed: string): boolean => packed.startsWith(PREFIX);

/** Gives nothing for what is damaged or is another server's. */
export const unpack = (packed: string): Carried | undefined => {
  if (!isOwn(packed)) return undefined;
  const json = Buffer.from(packed.slice(PREFIX.length), "base64url").toString();
  return sizeOnceParsed(json) > MAX_GROWTH * packed.length + SMALL_SIZE
    ? undefined
    : Option.getOrUndefined(decode(json));
};

/**
 * Claude Code loses a call whose id it has seen, and servers repeat theirs. So the id starts with
 * digits of its own, and then holds the server's, which some models need back.
 */
export const toolUseId = (itemId: string, callId: string): string =>
  `toolu_${digest(itemId).slice(0, 16)}_${Buffer.from(callId).toString("base64url")}`;

export const callIdOf = (toolUseId: string): string => {
  const [, encoded = ""] = /^toolu_[0-9a-f]{16}_([\w-]+)$/.exec(toolUseId) ?? [];
  return Buffer.from(encoded, "base64url").toString() || toolUseId;
};

/** An id under another prefix. Its digits name an item's conversation and round. */
export const withPrefix = (prefix: string, id: string): string =>
  `${prefix}_${id.slice(id.indexOf("_") + 1)}`;
