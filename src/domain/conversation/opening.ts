// What tells one conversation from another when its client sends back no ids.
import type { HeaderMap } from "../headers.ts";
import { asObjects, asString, type JsonObject } from "../json.ts";
import type { ResponseRequest } from "../responses/request.ts";

/** Claude Code, opencode and Codex name their sessions. Claude Code also names its subagents. */
const SESSION_HEADERS = [
  "x-claude-code-session-id",
  "x-claude-code-agent-id",
  "x-session-affinity",
  "session-id",
];

/** A file is told by this much of the end of its base64. */
const FILE_SAMPLE_LENGTH = 4096;

/**
 * A text that is the same on every turn of a conversation: its session's name, or else all that was
 * sent before the model first answered. There is none until a user has said something.
 */
export const openingOf = (
  { instructions, user, safety_identifier }: ResponseRequest,
  items: ReadonlyArray<JsonObject>,
  headers: HeaderMap,
): string | undefined => {
  const session = SESSION_HEADERS.flatMap((name) => headers[name] || []);
  if (session.length > 0) return session.join();

  const texts = [user, safety_identifier, instructions];
  let hasUser = false;
  for (const { role, content } of items) {
    // What comes before the user's first message, such as a fixed greeting, is no answer.
    if (hasUser && (role === undefined || role === "assistant")) break;
    hasUser ||= role === "user";
    const parts = typeof content === "string" ? [content] : asObjects(content).map(contentOf);
    for (const part of parts) texts.push(part);
  }
  // Clients trim texts, and give one either as a string or as a part.
  return hasUser ? texts.map((text) => text?.trim()).join("") : undefined;
};

const contentOf = ({ text, image_url, file_id, file_data, file_url }: JsonObject): string =>
  asString(text) ||
  asString(image_url ?? file_id ?? file_data ?? file_url).slice(-FILE_SAMPLE_LENGTH);
