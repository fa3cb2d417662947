import {
  type Call,
  type Part,
  type Reasoning,
  textOf,
  textPart,
} from "../../conversation/context.ts";
import { digest } from "../../ids.ts";
import { type JsonObject, stringifyJson, withoutEmpty } from "../../json.ts";
import { type ResponseRequest, wantsLogprobs } from "../../responses/request.ts";
import { jsonFormatOf } from "../../responses/text_format.ts";
import {
  assembleBody,
  callIdMapper,
  placeholderReasoning,
  sentEffort,
  sentOutputLimit,
  sentTools,
  sentTranscript,
  withoutRefused,
} from "../encode.ts";
import { sentFormat } from "../format.ts";
import { adapts } from "../profile.ts";
import type { ModelChoice, Protocol, Target } from "../protocol.ts";
import { type AssistantTurn, isText } from "../transcript.ts";

/** The body of a request to a Responses upstream. */
export const encode: Protocol["encode"] = (call, target) => {
  const { request } = call;
  const { enforced, description } = sentFormat(call, target);
  const transcript = sentTranscript(call.context, description, target);
  const { system, turns } = transcript;
  const { functions, hostedTools, choice } = sentTools(call, target);
  const tools = [...functions.map((tool) => ({ type: "function", ...tool })), ...hostedTools];
  const idOf = callIdMapper(target);
  const format = jsonFormatOf(request) === undefined ? request.text?.format : enforced;
  target.onEncoded?.({ transcript, tools, resultParts: (parts) => parts });

  return assembleBody(call, target, {
    instructions: system || undefined,
    input: turns.flatMap<JsonObject>((turn) =>
      turn._tag === "User"
        ? [{ type: "message", role: "user", content: userContent(turn.parts, target) }]
        : assistantItems(turn, target, idOf)
    ),
    ...(tools.length > 0 && {
      tools,
      tool_choice: toolChoice(choice),
      parallel_tool_calls: request.parallel_tool_calls,
    }),
    max_output_tokens: sentOutputLimit(call, target),
    max_tool_calls: hostedTools.length > 0 ? request.max_tool_calls : undefined,
    text: settings(target, { ...request.text, format }),
    reasoning: settings(target, { ...request.reasoning, effort: sentEffort(call, target) }),
    truncation: request.truncation,
    service_tier: request.service_tier,
    safety_identifier: request.safety_identifier,
    prompt_cache_key: request.prompt_cache_key,
    prompt_cache_retention: request.prompt_cache_retention,
    // Sluice owns the state, so the upstream's reasoning has to travel with the conversation.
    store: false,
    include: included(request, target),
  });
};

/** A group of settings, or nothing if none of them is left. */
const settings = (target: Target, fields: JsonObject): JsonObject | undefined => {
  const kept = withoutRefused(target, fields);
  return Object.keys(kept).length > 0 ? kept : undefined;
};

const included = (request: ResponseRequest, target: Target): ReadonlyArray<string> | undefined => {
  const optional = adapts(target, "omit_include")
    ? []
    : [...request.include ?? [], "reasoning.encrypted_content"];
  const include = new Set(optional);
  if (wantsLogprobs(request)) include.add("message.output_text.logprobs");
  return include.size > 0 ? [...include] : undefined;
};

const toolChoice = (choice: ModelChoice | undefined): unknown => {
  if (typeof choice !== "object") return choice;
  return choice._tag === "Function" ? { type: "function", name: choice.name } : choice.choice;
};

const assistantItems = (turn: AssistantTurn, target: Target, idOf: (call: Call) => string) => {
  const output = turn.items.flatMap<JsonObject>((item) => {
    if (item._tag === "Opaque") return [item.item];
    if (item._tag === "Reasoning") return reasoningItem(item, target);
    const content = textOf(item.parts, "");
    return [withoutEmpty({ type: "message", role: "assistant", content, phase: item.phase })];
  });
  const calls = turn.calls.map((paired) => ({ ...paired, call_id: idOf(paired.call) }));
  const hasReasoning = output.some(({ type }) => type === "reasoning");
  const placeholder = hasReasoning ? undefined : placeholderReasoning(target);
  return [
    ...(placeholder === undefined ? [] : [placeholderItem(placeholder, turn)]),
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

const placeholderItem = (text: string, { calls, items }: AssistantTurn): JsonObject => ({
  type: "reasoning",
  id: `rs_${digest(stringifyJson(calls[0]?.call ?? items)).slice(0, 32)}`,
  summary: [],
  content: [{ type: "reasoning_text", text }],
});

const reasoningItem = ({ text, summary, origin }: Reasoning, target: Target) => {
  const { upstream } = target;
  const own = origin?.issuer === upstream ? origin.opaque : undefined;
  const foreign = origin !== undefined && origin.issuer !== upstream;
  // A server can do nothing with a summary alone, and refuses another's reasoning.
  if (foreign || (text === "" && own?.encrypted_content === undefined)) return [];
  if (adapts(target, "omit_earlier_reasoning")) return [];
  return [{
    type: "reasoning",
    id: `rs_${digest(text).slice(0, 32)}`,
    // Some clients are shown the raw text in its place, and so could not send it back.
    summary: (text === "" ? summary : []).map((part) => ({ type: "summary_text", text: part })),
    ...(text !== "" && { content: [{ type: "reasoning_text", text }] }),
    ...own,
  }];
};

const userContent = (parts: ReadonlyArray<Part>, target: Target): ReadonlyArray<JsonObject> => {
  const followsText = (at: number) => parts[at]?._tag === "Text" && parts[at - 1]?._tag === "Text";
  return parts.map((part, at) =>
    part._tag === "Text" && followsText(at) && adapts(target, "separate_text_parts")
      ? inputPart(textPart(`\n\n${part.text}`))
      : inputPart(part)
  );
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
