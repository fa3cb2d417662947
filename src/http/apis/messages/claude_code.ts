// How Claude Code's requests differ from those of other clients.
import { type ApiCaller, ATTACH_HEADER } from "../../../domain/caller.ts";
import { isReasoningWithoutText } from "../../../domain/conversation/sealed.ts";
import type { HeaderMap } from "../../../domain/headers.ts";
import { asObjects, asString, type JsonObject } from "../../../domain/json.ts";
import { RETRY_COUNT_HEADER } from "../../../pipeline/persist/retries/identity.ts";

type Items = ReadonlyArray<JsonObject>;

export const isClaudeCode = (headers: HeaderMap): boolean =>
  (headers["user-agent"] ?? "").startsWith("claude-cli/");

/** What Claude Code means, but does not say, by a request with these input items and tools. */
export const claudeCodeCaller = (headers: HeaderMap, input: Items, tools: Items): ApiCaller => ({
  headers: {
    ...headers,
    // It counts none of its resends. Its requests name their session, so an equal one is a resend.
    [RETRY_COUNT_HEADER]: "1",
    // A request with none of its own tools is a side task, such as a title or a web search.
    ...!tools.some(({ type }) => type === "function") && { [ATTACH_HEADER]: "false" },
  },
  resend: asResend(input),
});

/**
 * When a stream breaks off, Claude Code keeps the blocks that were finished, and asks for the rest
 * with a reminder. Without those, the request is the one whose tool may still have been running.
 */
const asResend = (input: Items): ApiCaller["resend"] => {
  const said = input.flatMap(withoutReminders);
  const end =
    said.findLastIndex(({ role, type }) => role === "user" || type === "function_call_output") + 1;
  return { input: said.slice(0, end), roundsSeen: countRounds(said.slice(end)) };
};

const withoutReminders = (item: JsonObject): Items => {
  if (item.role === "system") return [];
  if (item.type === "function_call_output") return [{ ...item, output: ownParts(item.output) }];
  if (item.role !== "user") return [item];
  const content = ownParts(item.content);
  return content.length > 0 ? [{ ...item, content }] : [];
};

/** A reminder is added as a block of its own or to the end of a text, with white space. */
const ownParts = (parts: unknown): Items =>
  asObjects(parts).flatMap((part) => {
    if (part.type !== "input_text") return [part];
    const [before, ...reminders] = asString(part.text).split("<system-reminder>");
    const after = reminders.map((reminder) => reminder.split("</system-reminder>").at(-1));
    const text = [before, ...after].join("").trim();
    return text === "" ? [] : [{ ...part, text }];
  });

/** The tool rounds that have arrived whole. Each ends in a seal, which has no text. */
const countRounds = (output: Items): number => {
  const isCall = ({ type }: JsonObject) => type === "mcp_call" || type === "web_search_call";
  return output.filter((item) => isCall(item) || isReasoningWithoutText(item))
    .filter((item, at, all) => !isCall(item) && isCall(all[at - 1] ?? {})).length;
};
