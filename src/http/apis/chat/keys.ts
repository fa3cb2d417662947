// Names a point in a conversation by what a client sends of it, in a way that survives what clients
// do to their histories.
import { Either } from "effect";
import { canonicalText, digestOfJson } from "../../../domain/canonical_json.ts";
import type { TextCache } from "../../../domain/conversation/text_cache.ts";
import { digest } from "../../../domain/ids.ts";
import { textNestsDeeperThan } from "../../../domain/json_text.ts";
import type { Message, Part, ToolCall } from "./request.ts";
import { textIn } from "./translate.ts";

/** Two digests of a conversation up to some message. */
export interface Keys {
  readonly exact: string;
  /** Without the instructions and the client's tool results, which some clients rewrite. */
  readonly loose: string;
}

/** The keys of an empty conversation. `owner` is all that tells whose it is. */
export const firstKeys = (owner: unknown): Keys => ({
  exact: digestOfJson(["exact", owner]),
  loose: digestOfJson(["loose", owner]),
});

export const keysAfter = ({ exact, loose }: Keys, message: Message, texts: TextCache): Keys => {
  const essence = canonicalText(essenceOf(message, texts), texts);
  const isFixed = message.role === "user" || message.role === "assistant";
  return { exact: digest(exact + essence), loose: isFixed ? digest(loose + essence) : loose };
};

/** The key of an answer to this conversation that the client has only in part, or not at all. */
export const unfinishedKey = ({ exact }: Keys): string => `${exact}:unfinished`;

/** Chat front ends put the reasoning back at the start of the text. */
const THOUGHTS = /^\s*<think>.*?<\/think>/s;

const essenceOf = (message: Message, texts: TextCache): ReadonlyArray<unknown> => {
  const { role, content } = message;
  const text = role === "assistant" ? textIn(message).replace(THOUGHTS, "") : textIn(message);
  return [
    role,
    texts.looseDigest(text),
    typeof content === "string" ? [] : content?.flatMap(mediaIn) ?? [],
    role === "user" ? message.name : undefined,
    role === "assistant" ? message.tool_calls?.map(({ id }) => id) ?? [] : undefined,
    role === "tool" ? message.tool_call_id : undefined,
  ];
};

const mediaIn = (part: Part): ReadonlyArray<unknown> => {
  if (part.type === "file") return [part.file.file_data ?? part.file.file_id];
  if (part.type !== "image_url") return [];
  return [typeof part.image_url === "string" ? part.image_url : part.image_url.url];
};

/** Deeper arguments are compared as text, since the digest is recursive. */
const MAX_DEPTH = 64;

/** A digest of a call that stays the same when a client parses its arguments and writes them again. */
export const digestOfToolCall = (call: ToolCall): string => {
  if (call.type === "custom") return digestOfJson([call.custom.name, call.custom.input]);
  const text = call.function.arguments?.trim() || "{}";
  // This rounds long numbers, as the client's own parser may have.
  const parse = (): unknown => textNestsDeeperThan(text, MAX_DEPTH) ? text : JSON.parse(text);
  return digestOfJson([call.function.name, Either.getOrElse(Either.try(parse), () => text)]);
};
