import { type JsonObject, withoutEmpty } from "../../json.ts";
import { type ResponseRequest, wantsLogprobs } from "../../responses/request.ts";
import { assembleBody, offeredFunctions } from "../encode.ts";
import type { Profile } from "../profile.ts";
import type { ModelChoice, ModelRequest, Route } from "../request.ts";
import { chatMessages } from "./encode.ts";

/** The body of a Chat Completions request. */
export const chatBody = (call: ModelRequest, route: Route, profile: Profile): JsonObject => {
  const { request } = call;
  const { functions, choice } = offeredFunctions(call, profile);
  return assembleBody(call, route, profile, {
    messages: chatMessages(call.context, route, profile),
    // Servers refuse the tool settings when there is no tool.
    ...(functions.length > 0 && {
      tools: functions.map((definition) => ({ type: "function", function: definition })),
      tool_choice: toolChoice(choice),
      parallel_tool_calls: request.parallel_tool_calls,
    }),
    [profile.maxTokensField]: call.maxOutputTokens,
    response_format: responseFormat(request),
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

const responseFormat = ({ text }: ResponseRequest): JsonObject | undefined => {
  if (text?.format == null || text.format.type === "text") return undefined;
  const { type, ...definition } = text.format;
  return type === "json_schema" ? { type, json_schema: withoutEmpty(definition) } : { type };
};
