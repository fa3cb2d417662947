// An outline is an item with its long texts cut short. It is enough to work out how a history fits
// together, and which of its items the model is still sent.
import { digest } from "../ids.ts";
import { asArray, asString, isObject, type JsonObject, mapValues } from "../json.ts";
import type { HistoryItem } from "./history.ts";
import type { Exchange } from "./sealed.ts";

const LONG_TEXT = 512;

/** Enough for a response's title, and to tell instructions from other messages. */
const KEPT_LENGTH = 128;

/** The note is read only if the whole item is deleted while a response needs it. */
export const outlineText = (text: string): string =>
  // Unlike `+`, `join` copies the slice, which would otherwise keep the whole text in memory.
  text.length <= LONG_TEXT ? text : [
    text.slice(0, KEPT_LENGTH).toWellFormed(),
    `[The rest of this text has been deleted. Its hash was ${digest(text).slice(0, 24)}.]`,
  ].join("\n");

const outlineValue = (value: unknown, field: string): unknown => {
  if (typeof value === "string") return field.endsWith("id") ? value : outlineText(value);
  if (Array.isArray(value)) return asArray(value).map((each) => outlineValue(each, field));
  return isObject(value) ? mapValues(value, outlineValue) : value;
};

/** These shape the request, so all of their content is read even after a cut has dropped them. */
const ALWAYS_READ = new Set<unknown>([
  "additional_tools",
  "tool_search_output",
  "configuration_update",
  "mcp_approval_request",
  "mcp_approval_response",
]);

export const outlineItem = (item: JsonObject): JsonObject => {
  // A message of several parts may be divided among the rounds that it came from.
  const mayBeSplit = item.role === "assistant" && asArray(item.content).length > 1;
  if (mayBeSplit || ALWAYS_READ.has(item.type)) return item;
  if (item.type === "mcp_list_tools") return { ...item, tools: [] };
  const outline = mapValues(item, outlineValue);
  // A seal may hold a cut or a round's calls.
  return item.type === "reasoning" && asString(item.encrypted_content) !== ""
    ? { ...outline, encrypted_content: item.encrypted_content }
    : outline;
};

const outlineExchange = ({ call, result, ...exchange }: Exchange): Exchange => ({
  ...exchange,
  call: { ...call, arguments: outlineText(call.arguments) },
  result: result.map((part) =>
    part._tag === "Text" ? { ...part, text: outlineText(part.text) } : part
  ),
});

export const outlineOf = ({ item, memo }: HistoryItem): HistoryItem => ({
  item: outlineItem(item),
  memo: memo && { ...memo, exchanges: memo.exchanges.map(outlineExchange) },
});
