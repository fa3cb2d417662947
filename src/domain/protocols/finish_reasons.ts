// Why a model stopped, in each server's words, and what that means for its answer.
import { Struct } from "effect";
import { CONTEXT_OVERFLOW, UpstreamError } from "../errors.ts";
import { asObject, asString, type JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";
import { abbreviate, quote } from "../text.ts";
import type { Outcome } from "./events.ts";

export const COMPLETED: Outcome = { _tag: "Completed" };

export const OUT_OF_TOKENS: Outcome = { _tag: "Incomplete", reason: "max_output_tokens" };

/** Only with "done" and "call" did the model finish its turn. */
type Meaning = "done" | "call" | "length" | "window" | "filter" | "badCall" | "failure";

/**
 * The finish reasons of Chat, and the statuses and `incomplete_details` of Responses. Proxies pass
 * on the words of servers that speak neither. A version or date in brackets is the source's.
 */
const REASONS: Readonly<Record<string, Partial<Record<Meaning, ReadonlyArray<string>>>>> = {
  "OpenAI's Chat Completions (openai 7.79)": {
    done: ["stop"],
    call: ["tool_calls", "function_call"],
    length: ["length"],
    filter: ["content_filter"],
  },
  "OpenAI's Responses (openai 7.79)": {
    done: ["completed"],
    length: ["max_output_tokens"],
    failure: ["failed", "cancelled", "in_progress", "queued"],
  },
  "vLLM (0.27)": { failure: ["error", "repetition"] },
  "SGLang (its protocol's source), and vLLM": { failure: ["abort"] },
  "Ollama (0.24)": { failure: ["load", "unload"] },
  "Ollama and LM Studio, as their users report (March 2026)": { done: ["end"] },
  "LM Studio (lmstudio-js)": {
    done: ["eosFound", "stopStringFound"],
    length: ["maxPredictedTokensReached"],
    window: ["contextLengthReached"],
    failure: ["userStopped", "modelUnloaded"],
  },
  "TGI (its router's source)": { done: ["eos_token", "stop_sequence"] },
  "Together (LiteLLM 0106ec7)": { done: ["eos"] },
  "GLM (July 2026)": {
    window: ["model_context_window_exceeded"],
    filter: ["sensitive"],
    failure: ["network_error"],
  },
  "DeepSeek (AI SDK, August 2026)": { failure: ["insufficient_system_resource"] },
  "Mistral (AI SDK, August 2026)": { window: ["model_length"] },
  "Qianfan (February 2024)": { done: ["normal"] },
  "Anthropic (LiteLLM 0106ec7)": {
    done: ["end_turn"],
    call: ["tool_use"],
    length: ["max_tokens", "pause_turn", "compaction"],
    filter: ["refusal"],
  },
  "Bedrock (AI SDK of August 2026, and the AWS SDK)": {
    filter: ["content_filtered", "guardrail_intervened"],
    badCall: ["malformed_tool_use"],
    failure: ["malformed_model_output"],
  },
  "Cohere (LiteLLM 0106ec7)": {
    done: ["COMPLETE"],
    call: ["TOOL_CALL"],
    filter: ["ERROR_TOXIC"],
    failure: ["ERROR_LIMIT", "USER_CANCEL"],
  },
  "Gemini (LiteLLM 0106ec7, and AI SDK of August 2026)": {
    call: ["requires_action"],
    length: ["CONTINUATION"],
    filter: [
      "SAFETY",
      "RECITATION",
      "LANGUAGE",
      "BLOCKLIST",
      "PROHIBITED_CONTENT",
      "SPII",
      "ESCALATION",
      "IMAGE_SAFETY",
      "IMAGE_PROHIBITED_CONTENT",
      "IMAGE_RECITATION",
    ],
    badCall: ["MALFORMED_FUNCTION_CALL", "function_call_filter", "UNEXPECTED_TOOL_CALL"],
    failure: ["OTHER", "MALFORMED_RESPONSE", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE"],
  },
};

/** Ignores case and punctuation, and the detail that Gemini adds after a colon. */
const keyOf = (reason: string): string =>
  (reason.split(":", 1)[0] ?? "").toLowerCase().replace(/[^a-z\d]/g, "");

const MEANINGS: ReadonlyMap<string, Meaning> = new Map(
  Object.values(REASONS).flatMap((reasons) =>
    Struct.keys(reasons).flatMap((meaning) =>
      (reasons[meaning] ?? []).map((word) => [keyOf(word), meaning] as const)
    )
  ),
);

const FAILURE_WORDS = /error|fail|abort|cancel|timeout/i;

const meaningOf = (reason: string): Meaning | undefined =>
  MEANINGS.get(keyOf(reason)) ?? (FAILURE_WORDS.test(reason) ? "failure" : undefined);

/** Whether this is a known reason for a turn that the model did not finish. */
const isKnownToCutShort = (reason: string): boolean =>
  meaningOf(reason) !== undefined && !isSuccess(reason);

export const isSuccess = (reason: string): boolean =>
  meaningOf(reason) === "done" || meaningOf(reason) === "call";

/**
 * The finish reason of a Chat choice, or "" if it has none. OpenRouter and LiteLLM say "stop" for
 * reasons that they have no word for, and add the real one.
 */
export const finishReasonOf = (choice: JsonObject): string => {
  const { finish_reason: stated } = choice;
  if (!stated) return "";
  const reason = asString(stated) || asString(asObject(stated).type) || "unknown";
  // DashScope writes "null" while the answer goes on.
  if (reason === "null") return "";
  const native = asString(
    choice.native_finish_reason ?? asObject(choice.provider_specific_fields).native_finish_reason,
  );
  return isKnownToCutShort(native) && !isKnownToCutShort(reason) ? native : reason;
};

/** How a round ends that stopped for `reason`. `hasOutput` says whether the model wrote anything. */
export const outcomeFor = (reason: string, hasOutput: boolean): Outcome => {
  switch (meaningOf(reason)) {
    case "done":
      return COMPLETED;
    case "call":
      return { _tag: "Completed", announcesCall: true };
    case "length":
      return OUT_OF_TOKENS;
    case "window":
      // Either the answer filled the window, or the prompt alone did.
      return hasOutput ? OUT_OF_TOKENS : failed(reason, CONTEXT_OVERFLOW, 400);
    case "filter":
      return { _tag: "Incomplete", reason: "content_filter" };
    case "badCall":
      // Groq's code for a call that it could not parse.
      return failed(reason, "tool_use_failed");
    case "failure":
      return failed(reason);
    case undefined:
      return { _tag: "Incomplete", reason: abbreviate(reason, 100) };
  }
};

/**
 * vLLM and Ollama report success for an answer that the token limit cut off, once it holds a call.
 * Ollama's Responses API always does. Only the count shows it, since the arguments may look whole.
 */
export const unlessAtLimit = (
  outcome: Outcome,
  usage: Usage | undefined,
  tokenLimit: number,
): Outcome =>
  outcome._tag === "Completed" && usage?.output === tokenLimit ? OUT_OF_TOKENS : outcome;

/**
 * The outcome for a round that holds a call. The AI SDK runs the calls of an incomplete response
 * unless it knows the reason, so any other reason has to be a failure.
 */
export const outcomeWithCalls = (outcome: Outcome): Outcome =>
  outcome._tag === "Incomplete" && !["max_output_tokens", "content_filter"].includes(outcome.reason)
    ? failed(outcome.reason)
    : outcome;

const failed = (reason: string, code = "upstream_error", status = 502): Outcome => {
  const message = `The upstream stopped with the finish reason ${quote(reason)}.`;
  return { _tag: "Failed", error: new UpstreamError({ status, code, message }) };
};
