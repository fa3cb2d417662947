// What the gateway's own model calls, such as those for a summary, take from the client's request.
import { Record } from "effect";
import type { ResponseRequest } from "./request.ts";

/**
 * The fields that route, authorise or account for a call, by the server that reads them. Any other
 * field may shape the answer, as `stop` and `guided_choice` do, and servers keep adding such fields.
 */
const ROUTING_FIELDS = {
  OpenAI: [
    "user",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
  ],
  OpenRouter: ["provider", "models", "route", "session_id", "trace"],
  LiteLLM: [
    "api_key",
    "api_base",
    "api_version",
    "base_url",
    "custom_llm_provider",
    "extra_headers",
    "fallbacks",
    "guardrails",
    "litellm_metadata",
    "litellm_session_id",
    "litellm_trace_id",
    "no-log",
    "tags",
  ],
  vLLM: ["cache_salt", "priority"],
  SGLang: ["lora_path", "extra_key", "data_parallel_rank"],
  "llama.cpp": ["id_slot", "cache_prompt", "lora"],
  Ollama: ["keep_alive"],
  "LM Studio": ["ttl"],
};

const KEPT = new Set(Object.values(ROUTING_FIELDS).flat());

/** A request that goes where the client's goes, and has nothing that shapes the client's answer. */
export const forOwnCall = (request: ResponseRequest): ResponseRequest => ({
  ...Record.filter(request, (_, field) => KEPT.has(field)),
  model: request.model,
});
