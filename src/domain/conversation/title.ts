// Names a response after what its user last said.
import { asArray, asObject, asString, type JsonObject } from "../json.ts";
import { abbreviate } from "../text.ts";
import type { HistoryItem } from "./history.ts";

const MAX_TITLE_LENGTH = 80;

/**
 * Agents put context of their own in user messages, in tags such as `<system-reminder>` and
 * `<environment_context>`. No HTML element has such a name of several words.
 */
const CONTEXT_TAG = /^<([a-z]{1,32}(?:[-_][a-z]{1,32}){1,4})>/;

/** Codex's message with a project's instructions, and Claude Code's on an image that it has read. */
const ONLY_CONTEXT = /^(# AGENTS\.md instructions|\[Image: original \d+x\d+)/;

/** A text without the context that an agent has put before it. */
const withoutContext = (text: string): string => {
  let rest = text;
  for (let tag = CONTEXT_TAG.exec(rest); tag; tag = CONTEXT_TAG.exec(rest)) {
    const closing = `</${tag[1] ?? ""}>`;
    const end = rest.indexOf(closing);
    if (end === -1) break;
    rest = rest.slice(end + closing.length).trimStart();
  }
  return ONLY_CONTEXT.test(rest) ? "" : rest;
};

const textsOf = ({ content }: JsonObject): ReadonlyArray<string> =>
  [content, ...asArray(content).map((part) => asObject(part).text)]
    .map((text) => asString(text).trim()).filter(Boolean);

/** The start of the user's latest message. Context is used only if there is nothing else. */
export const titleOf = (items: ReadonlyArray<HistoryItem>): string => {
  let context: string | undefined;
  for (const { item } of items.toReversed()) {
    if (item.role !== "user") continue;
    const texts = textsOf(item);
    const own = texts.length === 0 ? "" : texts.map(withoutContext).find(Boolean);
    if (own !== undefined) return abbreviate(own, MAX_TITLE_LENGTH);
    context ??= texts[0];
  }
  return abbreviate(context ?? "", MAX_TITLE_LENGTH);
};
