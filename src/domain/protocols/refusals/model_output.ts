// How servers say that they could not parse what the model wrote. The request was not at fault, so
// the same one may well work the next time.
import type { UpstreamError } from "../../errors.ts";
import { adaptation } from "../../workarounds.ts";
import { matchesError, type Wording } from "./wording.ts";

export const UNREADABLE_OUTPUT_RETRY = adaptation(
  "unreadable_output_retry",
  "Its server failed to parse what it wrote, so the model is asked again.",
);

interface OutputWording extends Wording {
  /** With a status below 500, the same words would be about the request. */
  readonly isServerError?: true;
}

const WORDINGS: ReadonlyArray<OutputWording> = [
  { source: "Ollama 0.24, gpt-oss", pattern: /error parsing tool call/ },
  { source: "Ollama 0.24, Qwen3-Coder", pattern: /XML syntax error on line/ },
  {
    source: "Ollama 0.24, Qwen3, GLM, Laguna and OLMo",
    pattern: /failed to parse (JSON:|XML:|Laguna JSON tool call|function call ")/,
    isServerError: true,
  },
  { source: "Ollama 0.33", pattern: /llama-server returned invalid tool call arguments/ },
  { source: "llama.cpp b9652", pattern: /Failed to parse input at pos/ },
  { source: "llama.cpp b10405", pattern: /model produced output that does not match the expected/ },
  { source: "llama.cpp, 2026-05", pattern: /Failed to parse tool call arguments as JSON/ },
  {
    source: "vLLM 0.10 to 0.26, gpt-oss",
    pattern: /HarmonyError|unexpected tokens remaining in message header/,
  },
  {
    source: "vLLM 0.16, gpt-oss",
    pattern: /while expecting start token|channel marker present but no channel value/,
  },
  { source: "vLLM 0.16, gpt-oss", pattern: /Unknown role: (<\||assistant\w)/ },
  {
    source: "Groq, 2026-02",
    pattern: /^(tool_use_failed|output_parse_failed|json_validate_failed)$/,
  },
  // A proxy keeps Groq's message, but not its code.
  { source: "Groq, 2026-02", pattern: /failed_generation|tool call validation failed/i },
];

/** Whether a server's own parser failed on the model's output. */
export const isModelOutputError = (
  { status, code, message }: UpstreamError,
  wording = message,
): boolean =>
  WORDINGS.some((known) =>
    (status >= 500 || !known.isServerError) && matchesError(known, wording, code)
  );
