import {
  AfterToolError,
  CONTEXT_OVERFLOW,
  type GatewayError,
  isCancellation,
  toHttpError,
} from "../../../domain/errors.ts";
import type { Outcome } from "../../../domain/protocols/events.ts";
import { conversationOf } from "../../../domain/responses/request.ts";
import type { ResponseObject, WireError } from "../../../domain/responses/response.ts";
import type { PreparedRequest } from "../../job.ts";

const toSeconds = (millis: number): number => Math.floor(millis / 1000);

/** A response as it starts: no output, and the request's settings with OpenAI's defaults. */
export const startingResponse = (
  { id, createdAt, request, tools, stored }: PreparedRequest,
): ResponseObject => ({
  id,
  object: "response",
  created_at: toSeconds(createdAt),
  completed_at: null,
  status: "in_progress",
  error: null,
  incomplete_details: null,
  model: request.model,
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

/** The fields in which a response says how it ended. */
export const finalFields = (
  prepared: PreparedRequest,
  outcome: Outcome,
  { ranTool, now }: { readonly ranTool: boolean; readonly now: number },
): Partial<ResponseObject> => {
  switch (outcome._tag) {
    case "Completed":
      return { status: "completed", completed_at: toSeconds(now) };
    case "Incomplete":
      return { status: "incomplete", incomplete_details: { reason: outcome.reason } };
    case "Failed":
      return isCancellation(outcome.error)
        ? { status: "cancelled" }
        : { status: "failed", error: errorField(prepared, outcome.error, ranTool) };
  }
};

/** Wraps the error if a tool has run, so that a client does not retry and run it again. */
export const markIfToolRan = (
  prepared: PreparedRequest,
  cause: GatewayError,
  ranTool: boolean,
): GatewayError => ranTool ? new AfterToolError({ responseId: prepared.id, cause }) : cause;

const errorField = (
  prepared: PreparedRequest,
  cause: GatewayError,
  ranTool: boolean,
): WireError => {
  const { error } = toHttpError(markIfToolRan(prepared, cause, ranTool));
  const { noRetryCode } = prepared.client;
  // An overflow keeps its code, since that is what makes a client compact.
  const keepsCode = !ranTool || error.code === CONTEXT_OVERFLOW;
  return keepsCode || noRetryCode === undefined ? error : { ...error, code: noRetryCode };
};
