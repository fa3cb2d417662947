import { note, type Part, textOf } from "../../conversation/context.ts";
import { type JsonObject, withoutEmpty } from "../../json.ts";
import { wantsLogprobs } from "../../responses/request.ts";
import { assembleBody, callIdMapper, offeredTools, withoutRefused } from "../encode.ts";
import { enforcedFormat, type JsonFormat, withFormatDescription } from "../format.ts";
import type { ModelChoice, ModelRequest, Protocol, Target } from "../protocol.ts";
import { type AssistantTurn, type CallWithResult, isText, toTranscript } from "../transcript.ts";

/** The body of a Chat Completions request. */
export const encode: Protocol["encode"] = (call, target) => {
  const { request } = call;
  const { profile } = target;
  const { functions, choice } = offeredTools(call, profile);
  return assembleBody(call, target, {
    messages: chatMessages(call, target),
    // Servers refuse the tool settings when there is no tool.
    ...(functions.length > 0 && {
      tools: functions.map((definition) => ({ type: "function", function: definition })),
      tool_choice: toolChoice(choice),
      parallel_tool_calls: request.parallel_tool_calls,
    }),
    [profile.maxTokensField]: call.maxOutputTokens,
    response_format: responseFormat(enforcedFormat(call)),
    reasoning_effort: request.reasoning?.effort,
    verbosity: request.text?.verbosity,
    logprobs: wantsLogprobs(request) || undefined,
    stream_options: { include_usage: true },
  });
};

const toolChoice = (choice: ModelChoice | undefined): unknown => {
  if (typeof choice !== "object") return choice;
  return choice._tag === "Function"
    ? { type: "function", function: { name: choice.name } }
    : undefined;
};

const responseFormat = (format: JsonFormat | undefined): JsonObject | undefined => {
  if (format === undefined) return undefined;
  const { type, ...definition } = format;
  return type === "json_schema" ? { type, json_schema: withoutEmpty(definition) } : { type };
};

const DEFAULT_REASONING_FIELD = "reasoning_content";

/** Stands between a tool message and a user message where a template forbids the pair. */
const FILLER = { role: "assistant", content: "I have the tool results." };

/**
 * A conversation as Chat messages. Strict servers refuse an image in a tool message, so a turn's
 * images follow all of its tool messages in one user message.
 */
const chatMessages = (call: ModelRequest, { upstream, profile }: Target) => {
  const { system: instructions, turns } = toTranscript(call.context);
  const system = withFormatDescription(instructions, call);
  const idOf = callIdMapper(profile);
  const messages: Array<JsonObject> = system === "" ? [] : [{ role: "system", content: system }];
  let userParts: ReadonlyArray<Part> = [];

  const flushUser = () => {
    if (userParts.length === 0) return;
    if (!profile.userAfterTool && messages.at(-1)?.role === "tool") messages.push(FILLER);
    messages.push({ role: "user", content: userContent(userParts) });
    userParts = [];
  };

  for (const turn of turns) {
    if (turn._tag === "User") {
      userParts = userParts.concat(turn.parts);
      continue;
    }
    flushUser();
    const calls = turn.calls.map((paired) => ({ ...paired, id: idOf(paired.call) }));
    const tool_calls = calls.map(({ call, id }) => ({
      ...call.opaque,
      id,
      type: "function",
      function: { name: call.name, arguments: call.arguments },
    }));
    const message = withoutRefused(profile, assistantFields(turn, upstream));
    if (calls.length > 0) messages.push({ content: null, ...message, tool_calls });
    else if (message.content !== undefined) messages.push(message);
    for (const { id, parts } of calls) {
      messages.push({ role: "tool", tool_call_id: id, content: toolText(parts) });
    }
    userParts = calls.flatMap(attachments);
  }
  flushUser();
  return messages;
};

const assistantFields = ({ items }: AssistantTurn, upstream: string): JsonObject => {
  const text = items.flatMap((item) => item._tag === "Message" ? [textOf(item.parts, "")] : [])
    .join("\n\n");
  const reasoning = items.filter((item) => item._tag === "Reasoning");
  const thinking = reasoning.map((item) => item.text).join("");
  const own = reasoning.filter(({ origin }) => origin?.issuer === upstream);
  const field = own.find(({ origin }) => origin?.field)?.origin?.field ?? DEFAULT_REASONING_FIELD;
  const details = own.flatMap(({ origin }) => origin?.opaque?.reasoning_details ?? []);
  const reasoning_details = details.length > 0 ? details : undefined;
  const fields = { role: "assistant", content: text || undefined, reasoning_details };
  if (thinking === "") return fields;
  if (field !== "content") return { ...fields, [field]: thinking };
  // Mistral's reasoning is a part of the content.
  const part = { type: "thinking", thinking: [{ type: "text", text: thinking }] };
  return { ...fields, content: text === "" ? [part] : [part, { type: "text", text }] };
};

const toolText = (parts: ReadonlyArray<Part>): string =>
  textOf(
    parts.map((part) =>
      isText(part) ? part : note(`${part._tag} attached to the next user message.`)
    ),
  );

const attachments = ({ call, parts, id }: CallWithResult & { id: string }): ReadonlyArray<Part> => {
  const attached = parts.filter((part) => !isText(part));
  return attached.length === 0 ? [] : [note(`From ${call.name} (call ${id}):`), ...attached];
};

/** Plain text goes as a string, which every server takes. */
const userContent = (parts: ReadonlyArray<Part>): unknown =>
  parts.every(isText) ? textOf(parts, "\n\n") : parts.map(contentPart);

const contentPart = (part: Part): JsonObject => {
  switch (part._tag) {
    case "Text":
      return { type: "text", text: part.text };
    case "Image": {
      // Chat has no "original".
      const detail = part.detail === "original" ? "high" : part.detail;
      return { type: "image_url", image_url: withoutEmpty({ url: part.url, detail }) };
    }
    case "File":
      return { type: "file", file: part.file };
  }
};
