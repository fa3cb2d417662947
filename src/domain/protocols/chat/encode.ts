import { note, type Part, textOf } from "../../conversation/context.ts";
import { type JsonObject, withoutEmpty } from "../../json.ts";
import { wantsLogprobs } from "../../responses/request.ts";
import type { JsonFormat } from "../../responses/text_format.ts";
import {
  assembleBody,
  callIdMapper,
  placeholderReasoning,
  sentEffort,
  sentOutputLimit,
  sentTools,
  sentTranscript,
} from "../encode.ts";
import { sentFormat } from "../format.ts";
import { adapts } from "../profile.ts";
import type { ModelChoice, Protocol, Target } from "../protocol.ts";
import { type AssistantTurn, type CallWithResult, isText, type Transcript } from "../transcript.ts";

/** The body of a Chat Completions request. */
export const encode: Protocol["encode"] = (call, target) => {
  const { request, maxOutputTokens } = call;
  const { functions, choice } = sentTools({ ...call, hostedTools: [] }, target);
  const format = sentFormat(call, target);
  const isRenamed = maxOutputTokens !== undefined && adapts(target, "max_completion_tokens");
  const transcript = sentTranscript(call.context, format.description, target);
  target.onEncoded?.({ transcript, tools: functions, resultParts });
  return assembleBody(call, target, {
    messages: chatMessages(transcript, target),
    // Servers refuse the tool settings when there is no tool.
    ...(functions.length > 0 && {
      tools: functions.map((definition) => ({ type: "function", function: definition })),
      tool_choice: toolChoice(choice),
      parallel_tool_calls: request.parallel_tool_calls,
    }),
    [isRenamed ? "max_completion_tokens" : "max_tokens"]: sentOutputLimit(call, target),
    response_format: responseFormat(format.enforced),
    reasoning_effort: sentEffort(call, target),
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
const chatMessages = ({ system, turns }: Transcript, target: Target) => {
  const idOf = callIdMapper(target);
  const messages: Array<JsonObject> = system === "" ? [] : [{ role: "system", content: system }];
  let userParts: ReadonlyArray<Part> = [];

  const flushUser = () => {
    if (userParts.length === 0) return;
    const isAfterTool = messages.at(-1)?.role === "tool";
    if (isAfterTool && adapts(target, "assistant_after_tool")) messages.push(FILLER);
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
    const message = withoutEmpty(assistantFields(turn, target));
    if (calls.length > 0) {
      const content = message.content ?? (adapts(target, "empty_call_content") ? "" : null);
      messages.push({ content, ...message, tool_calls });
    } else if (message.content !== undefined) messages.push(message);
    for (const { call: { name }, id, parts } of calls) {
      const named = adapts(target, "tool_result_names") && { name };
      messages.push({
        role: "tool",
        tool_call_id: id,
        ...named,
        content: textOf(resultParts(parts)),
      });
    }
    userParts = calls.flatMap(attachments);
  }
  flushUser();
  return messages;
};

const assistantFields = (turn: AssistantTurn, target: Target): JsonObject => {
  const text = turn.items.flatMap((item) => item._tag === "Message" ? [textOf(item.parts, "")] : [])
    .join("\n\n");
  const { field, thinking, details } = sentReasoning(turn, target);
  const fields = {
    role: "assistant",
    content: text || undefined,
    reasoning_details: details.length > 0 ? details : undefined,
    ...(thinking !== "" && { [field]: thinking }),
  };
  if (thinking !== "" && field === "content") {
    // Mistral's reasoning is a part of the content.
    const part = { type: "thinking", thinking: [{ type: "text", text: thinking }] };
    return { ...fields, content: text === "" ? [part] : [part, { type: "text", text }] };
  }
  if (DEFAULT_REASONING_FIELD in fields) return fields;
  // A proxy may give the reasoning under another name, and still demand it back under this one.
  const placeholder = placeholderReasoning(target);
  return placeholder === undefined
    ? fields
    : { ...fields, [DEFAULT_REASONING_FIELD]: thinking || placeholder };
};

/** A turn's reasoning and the field that it came in, as far as the server takes them back. */
const sentReasoning = ({ items }: AssistantTurn, target: Target) => {
  const reasoning = items.filter((item) => item._tag === "Reasoning");
  const thinking = reasoning.map((item) => item.text).join("");
  const own = reasoning.filter(({ origin }) => origin?.issuer === target.upstream);
  const field = own.find(({ origin }) => origin?.field)?.origin?.field ?? DEFAULT_REASONING_FIELD;
  const details = own.flatMap(({ origin }) => origin?.opaque?.reasoning_details ?? []);
  const omission = field === DEFAULT_REASONING_FIELD
    ? "omit_reasoning_content"
    : "omit_earlier_reasoning";
  return {
    field,
    thinking: thinking !== "" && adapts(target, omission) ? "" : thinking,
    details: details.length > 0 && adapts(target, "omit_earlier_reasoning") ? [] : details,
  };
};

/** A tool message holds only text, so it says where each image or file is. */
const resultParts = (parts: ReadonlyArray<Part>): ReadonlyArray<Part> =>
  parts.flatMap((part) =>
    isText(part) ? [part] : [note(`${part._tag} attached to the next user message.`), part]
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
