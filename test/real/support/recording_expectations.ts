const R = "reasoning";
const M = "message";

/**
 * What each recording must replay to. `items` are types, or `name()` for a function call. `usage`
 * is input, cached, output and reasoning tokens. Without `status`, the response completes.
 */
export const EXPECTED = {
  chat: {
    "alibaba-call-empty-id-delta.jsonl": { items: ["weather()"], usage: [295, 0, 22, 0] },
    "anthropic-compat-call-index-1.jsonl": { items: [M, "read_file()"] },
    "azure-text.jsonl": { items: [M], usage: [15, 0, 78, 64] },
    "gpustack-reasoning-text.jsonl": { items: [R, M], usage: [15, 0, 171, 160] },
    "groq-error-mid-stream.jsonl": { items: [R], status: "failed", code: "tool_use_failed" },
    "llamacpp-call-cut-by-length.jsonl": {
      items: ["record()"],
      usage: [165, 164, 20, 0],
      status: "incomplete",
    },
    "llamacpp-parallel-calls.jsonl": {
      items: ["lookup_harbor_label()", "lookup_orchard_label()"],
      usage: [286, 0, 42, 0],
    },
    "llamacpp-reasoning-call.jsonl": { items: [R, "subtract()"], usage: [291, 290, 97, 0] },
    "mistral-call-empty-name-delta.jsonl": { items: ["webSearchTool()"], usage: [171, 128, 14, 0] },
    "mistral-call-no-index.jsonl": { items: ["weather()"], usage: [124, 0, 22, 0] },
    "mistral-reasoning-content-array.jsonl": { items: [R, M], usage: [10, 0, 46, 0] },
    "mistralrs-reasoning-text.jsonl": { items: [R, M], usage: [41, 0, 208, 0] },
    "ollama-reasoning-call.jsonl": { items: [R, "weather()"], usage: [195, 0, 140, 0] },
    "openai-parallel-calls.jsonl": { items: ["alpha()", "beta()"], usage: [90, 0, 42, 0] },
    "openai-text.jsonl": { items: [M], usage: [78, 0, 9, 0] },
    "openrouter-error-after-finish.jsonl": {
      items: [R],
      usage: [43, 0, 10, 11],
      status: "failed",
      code: "upstream_error",
    },
    "openrouter-reasoning-text.jsonl": { items: [R, M], usage: [43, 0, 36, 13] },
    "snowflake-no-finish-reason.jsonl": { items: [M], usage: [22, 0, 5, 0] },
    "vllm-reasoning.jsonl": { items: [R, M], usage: [107, 0, 271, 0] },
    "vllm-tool-call.jsonl": { items: [R, "get_time()"] },
  },
  responses: {
    "azure-image-generation.jsonl": {
      items: ["image_generation_call", M],
      usage: [1979, 0, 67, 0],
    },
    "azure-text.jsonl": { items: [M], usage: [11, 0, 11, 0] },
    "bedrock-function-call.jsonl": { items: ["first_tool()"], usage: [88, 0, 14, 0] },
    "chatgpt-codex-empty-final-output.jsonl": { items: ["ping()"], usage: [56, 0, 14, 0] },
    "copilot-rotating-ids.jsonl": { items: [R, M], usage: [19, 0, 105, 44] },
    "llamacpp-text-blocking.json": { items: [M], usage: [18, 0, 6, 0] },
    "lmstudio-reasoning-text-call.jsonl": { items: [R, M, "weather()"], usage: [182, 2, 61, 48] },
    "lmstudio-text.jsonl": { items: [M], usage: [31, 30, 282, 0] },
    "mistralrs-text-blocking.json": { items: [R, M], usage: [45, 0, 290, 0] },
    "openai-parallel-calls.jsonl": {
      items: ["lookup_harbor_label()", "lookup_orchard_label()"],
      usage: [160, 0, 49, 0],
    },
    "openai-reasoning-text.jsonl": { items: [R, M], usage: [36, 0, 51, 44] },
    "openrouter-interleaved-reasoning.jsonl": { items: [R, M], usage: [78, 0, 37, 22] },
    "vllm-gptoss-reasoning-text.jsonl": { items: [R, M], usage: [75, 64, 138, 127] },
    "vllm-qwen3-parallel-calls-blocking.json": {
      items: [R, "get_stock_price()", "search_web()"],
      usage: [1103, 0, 324, 0],
    },
    "vllm-qwen3-reasoning-text.jsonl": { items: [R, M], usage: [16, 0, 217, 211] },
    "vllm-qwen3-required-parallel-calls.jsonl": {
      items: ["calculate()", "send_email()"],
      usage: [1117, 1104, 73, 0],
    },
    "vllm-reasoning-function-call.jsonl": {
      items: [R, "get_job_status()"],
      usage: [433, 432, 50, 32],
    },
    "xai-reasoning-text.jsonl": { items: [R, M], usage: [386, 384, 226, 213] },
  },
};
