import { type Call, type Part, type Reasoning, textOf } from "../../conversation/context.ts";
import { digest } from "../../ids.ts";
import { type JsonObject, withoutEmpty } from "../../json.ts";
import { wantsLogprobs } from "../../responses/request.ts";
import { assembleBody, callIdMapper, offeredTools } from "../encode.ts";
import { enforcedFormat, jsonFormatOf, withFormatDescription } from "../format.ts";
import type { ModelChoice, ModelRequest, Protocol } from "../protocol.ts";
import { type AssistantTurn, isText, toTranscript } from "../transcript.ts";

/** The body of a request to a Responses upstream. */
export const encode: Protocol["encode"] = (call, target) => {
  const { request } = call;
  const { upstream, profile } = target;
  const { system, turns } = toTranscript(call.context);
  const { functions, hostedTools, choice } = offeredTools(call, profile);
  const tools = [...functions.map((tool) => ({ type: "function", ...tool })), ...hostedTools];
  const idOf = callIdMapper(profile);
  const include = new Set(request.include).add("reasoning.encrypted_content");
  if (wantsLogprobs(request)) include.add("message.output_text.logprobs");

  return assembleBody(call, target, {
    instructions: withFormatDescription(system, call) || undefined,
    input: turns.flatMap<JsonObject>((turn) =>
      turn._tag === "User"
        ? [{ type: "message", role: "user", content: turn.parts.map(inputPart) }]
        : assistantItems(turn, upstream, idOf)
    ),
    ...(tools.length > 0 && {
      tools,
      tool_choice: toolChoice(choice),
      parallel_tool_calls: request.parallel_tool_calls,
    }),
    max_output_tokens: call.maxOutputTokens &&
      Math.max(call.maxOutputTokens, profile.leastOutputTokens),
    max_tool_calls: hostedTools.length > 0 ? request.max_tool_calls : undefined,
    text: textSettings(call),
    reasoning: request.reasoning,
    truncation: request.truncation,
    service_tier: request.service_tier,
    safety_identifier: request.safety_identifier,
    prompt_cache_key: request.prompt_cache_key,
    prompt_cache_retention: request.prompt_cache_retention,
    // Sluice owns the state, so the upstream's reasoning has to travel with the conversation.
    store: false,
    include: [...include],
  });
};

const textSettings = (call: ModelRequest): JsonObject | null | undefined => {
  const { text } = call.request;
  if (jsonFormatOf(call.request) === undefined) return text;
  const settings = withoutEmpty({ ...text, format: enforcedFormat(call) });
  return Object.keys(settings).length > 0 ? settings : undefined;
};

const toolChoice = (choice: ModelChoice | undefined): unknown => {
  if (typeof choice !== "object") return choice;
  return choice._tag === "Function" ? { type: "function", name: choice.name } : choice.choice;
};

const assistantItems = (turn: AssistantTurn, upstream: string, idOf: (call: Call) => string) => {
  const output = turn.items.flatMap<JsonObject>((item) => {
    if (item._tag === "Opaque") return [item.item];
    if (item._tag === "Reasoning") return reasoningItem(item, upstream);
    const content = textOf(item.parts, "");
    return [withoutEmpty({ type: "message", role: "assistant", content, phase: item.phase })];
  });
  const calls = turn.calls.map((paired) => ({ ...paired, call_id: idOf(paired.call) }));
  return [
    ...output,
    ...calls.map(({ call: { name, arguments: args }, call_id }) => ({
      type: "function_call",
      call_id,
      name,
      arguments: args,
    })),
    ...calls.map(({ parts, call_id }) => ({
      type: "function_call_output",
      call_id,
      output: parts.every(isText) ? textOf(parts) : parts.map(inputPart),
    })),
  ];
};

const reasoningItem = ({ text, summary, origin }: Reasoning, upstream: string) => {
  const own = origin?.issuer === upstream ? origin.opaque : undefined;
  const foreign = origin !== undefined && origin.issuer !== upstream;
  // A server can do nothing with a summary alone, and refuses another's reasoning.
  if (foreign || (text === "" && own?.encrypted_content === undefined)) return [];
  return [{
    type: "reasoning",
    id: `rs_${digest(text).slice(0, 32)}`,
    // Some clients are shown the raw text in its place, and so could not send it back.
    summary: (text === "" ? summary : []).map((part) => ({ type: "summary_text", text: part })),
    ...(text !== "" && { content: [{ type: "reasoning_text", text }] }),
    ...own,
  }];
};

const inputPart = (part: Part): JsonObject => {
  switch (part._tag) {
    case "Text":
      return { type: "input_text", text: part.text };
    case "Image":
      return { type: "input_image", image_url: part.url, detail: part.detail ?? "auto" };
    case "File":
      return { type: "input_file", ...part.file };
  }
};
