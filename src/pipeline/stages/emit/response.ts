import { toSeconds } from "../../../domain/responses/fields.ts";
import { conversationOf } from "../../../domain/responses/request.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { PreparedRequest } from "../../job.ts";

/** A response as it starts: no output, and the request's settings with OpenAI's defaults. */
export const startingResponse = (
  { id, createdAt, request, route, tools, stored }: PreparedRequest,
): ResponseObject => ({
  id,
  object: "response",
  created_at: toSeconds(createdAt),
  completed_at: null,
  status: "in_progress",
  error: null,
  incomplete_details: null,
  model: route.standIn ?? request.model,
  output: [],
  usage: null,
  instructions: request.instructions ?? null,
  tools: tools.echo,
  tool_choice: request.tool_choice ?? "auto",
  parallel_tool_calls: request.parallel_tool_calls ?? true,
  max_tool_calls: request.max_tool_calls ?? null,
  max_output_tokens: request.max_output_tokens ?? null,
  temperature: request.temperature ?? 1,
  top_p: request.top_p ?? 1,
  presence_penalty: request.presence_penalty ?? 0,
  frequency_penalty: request.frequency_penalty ?? 0,
  top_logprobs: request.top_logprobs ?? 0,
  text: { ...request.text, format: request.text?.format ?? { type: "text" } },
  reasoning: { effort: null, summary: null, ...request.reasoning },
  truncation: request.truncation ?? "disabled",
  store: stored,
  background: request.background ?? false,
  previous_response_id: request.previous_response_id || null,
  ...(request.conversation && { conversation: { id: conversationOf(request) ?? "" } }),
  metadata: request.metadata ?? {},
  user: request.user ?? null,
  safety_identifier: request.safety_identifier ?? null,
  service_tier: request.service_tier ?? "default",
  prompt_cache_key: request.prompt_cache_key ?? null,
  prompt_cache_retention: request.prompt_cache_retention ?? null,
});
