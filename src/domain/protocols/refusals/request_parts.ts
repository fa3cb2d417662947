// How servers word the refusal of a part of a request, and what each wording calls for. A wording
// is only a short cut: `steps.ts` has the series that is tried when none of them matches.
import type { Adaptation } from "../adaptations.ts";
import type { Wording } from "./wording.ts";

interface PartWording extends Wording {
  /** What to try, in order. */
  readonly adapt: ReadonlyArray<Adaptation>;
}

const EFFORT: ReadonlyArray<PartWording> = [
  { source: "Ollama 0.24", pattern: /does not support thinking/, adapt: ["omit_effort"] },
  {
    source: "OpenAI, 2026",
    pattern: /(argument supplied: |Unsupported parameter: ')reasoning[._]effort/,
    adapt: ["omit_effort"],
  },
  {
    source: "LiteLLM, 2026",
    pattern: /does not support parameters: \[[^\]]{0,200}'reasoning_effort'/,
    adapt: ["omit_effort"],
  },
];

/** These refuse one effort, and most of them list the others. */
const EFFORT_VALUE: ReadonlyArray<PartWording> = [
  { source: "Ollama 0.24", pattern: /invalid reasoning value/, adapt: ["nearest_effort"] },
  { source: "Ollama 0.33", pattern: /unsupported \S+ reasoning effort/, adapt: ["nearest_effort"] },
  {
    source: "Qwen3.8's chat template",
    pattern: /Unexpected reasoning effort/,
    adapt: ["nearest_effort"],
  },
  {
    source: "Moonshot, 2026-07",
    pattern: /'reasoning[._]effort' does not support/,
    adapt: ["nearest_effort"],
  },
];

const TOOL_CHOICE: ReadonlyArray<PartWording> = [
  {
    source: "LM Studio, 2026",
    pattern: /Invalid tool_choice type: 'object'/,
    adapt: ["named_choice_as_required"],
  },
  {
    source: "DeepSeek, 2026-08",
    pattern: /Thinking mode does not support this tool_choice/,
    adapt: ["forced_choice_as_auto", "omit_tool_choice"],
  },
  {
    source: "DashScope, 2026-04",
    pattern: /does not support being set to required or object/,
    adapt: ["forced_choice_as_auto"],
  },
  {
    source: "Anthropic, 2026-03",
    pattern: /when tool_choice forces tool use/,
    adapt: ["forced_choice_as_auto"],
  },
];

const FORMAT: ReadonlyArray<PartWording> = [
  {
    source: "DeepSeek, 2026",
    pattern: /This response_format type is unavailable/,
    adapt: ["json_schema_as_object"],
  },
  {
    source: "Groq, 2026",
    pattern: /does not support response format `json_schema`/,
    adapt: ["json_schema_as_object"],
  },
  {
    source: "LM Studio, 2025-01",
    pattern: /'response_format\.type' must be 'json_schema'/,
    adapt: ["json_object_as_schema"],
  },
  {
    source: "OpenAI, DeepSeek and DashScope, 2026-09",
    pattern: /must contain the word 'json'/,
    adapt: ["describe_format"],
  },
];

const TOOL_SCHEMA: ReadonlyArray<PartWording> = [
  {
    source: "Anthropic, 2026-08",
    pattern: /does not support oneOf, allOf, or anyOf at the top level/,
    adapt: ["flat_root_schemas"],
  },
  {
    source: "OpenAI, 2026-05",
    pattern: /schema must have type 'object' and not have/,
    adapt: ["flat_root_schemas"],
  },
  {
    source: "Ollama 0.24",
    pattern: /cannot unmarshal \w+ into Go struct field \S{0,200}(parameters|properties)/i,
    adapt: ["basic_schemas"],
  },
  {
    source: "llama.cpp, 2026-11",
    pattern: /JSON schema conversion failed/,
    adapt: ["grammar_schemas"],
  },
  {
    source: "Gemini, 2026-09",
    pattern: /function_declarations\[\d+\]\.parameters/,
    adapt: ["plain_schemas", "typed_schemas"],
  },
  {
    source: "Gemini on Vertex AI, 2026-03",
    pattern: /schema didn't specify the schema type field/,
    adapt: ["typed_schemas"],
  },
  {
    source: "Moonshot, 2026",
    pattern: /not a valid moonshot flavored json schema/,
    adapt: ["inline_schema_refs", "plain_schemas", "typed_schemas"],
  },
];

const HISTORY: ReadonlyArray<PartWording> = [
  {
    source: "mistral-common 1.11",
    pattern: /with a length of 9/,
    adapt: ["nine_character_call_ids"],
  },
  {
    source: "mistral-common 1.11",
    pattern: /Unexpected role 'user' after role 'tool'/,
    adapt: ["assistant_after_tool"],
  },
  {
    source: "Mistral's and Gemma's chat templates, 2026",
    pattern: /conversation roles must alternate/i,
    adapt: ["assistant_after_tool", "system_as_user"],
  },
  {
    source: "Gemma 2's chat template",
    pattern: /System role not supported/,
    adapt: ["system_as_user"],
  },
  {
    source: "Bedrock, 2025-12",
    pattern: /toolConfig field must be defined/,
    adapt: ["tools_with_history"],
  },
  {
    source: "Ollama, 2026-04",
    pattern: /invalid message content type: <nil>/,
    adapt: ["empty_call_content"],
  },
  { source: "Ollama 0.24", pattern: /unknown input item type/, adapt: ["plain_items"] },
  {
    source: "Ollama 0.24",
    pattern: /file inputs are not currently supported/,
    adapt: ["files_as_text", "omit_earlier_files"],
  },
  { source: "Anthropic, 2025-01", pattern: /must define tools/, adapt: ["tools_with_history"] },
  {
    source: "LiteLLM, 2026",
    pattern: /doesn't support tool calling without .tools=/,
    adapt: ["tools_with_history"],
  },
];

const EARLIER_REASONING: ReadonlyArray<PartWording> = [
  {
    // V4 Pro takes an empty string for a missing one.
    source: "DeepSeek, 2026-04",
    pattern: /in the thinking mode must be passed back/,
    adapt: ["empty_reasoning", "blank_reasoning"],
  },
  {
    source: "Moonshot, 2026-07",
    pattern: /reasoning_content is missing|is missing reasoning_content/,
    adapt: ["empty_reasoning", "blank_reasoning"],
  },
  {
    source: "Groq, 2026-11",
    pattern: /property 'reasoning_content' is unsupported/,
    adapt: ["omit_reasoning_content"],
  },
  {
    source: "OpenAI and vLLM, 2026",
    pattern: /Encrypted content is not supported/,
    adapt: ["omit_include"],
  },
];

const OUTPUT_LIMIT: ReadonlyArray<PartWording> = [
  {
    source: "OpenAI, 2026",
    pattern: /Use 'max_completion_tokens' instead/,
    adapt: ["max_completion_tokens"],
  },
];

/** OpenAI, 2026. */
const MIN_OUTPUT_LIMIT = /'max_output_tokens': integer below minimum value\. \D{0,20}>= (\d+)/;

/** OpenAI and Xiaomi, DeepSeek, and DashScope, 2026. */
const MAX_OUTPUT_LIMIT =
  /supports at most (\d+) completion tokens|range of max_tokens (?:is|should be) \[1, ?(\d+)\]/i;

/** These servers, or their models, have no use of tools. */
export const NO_TOOLS: ReadonlyArray<Wording> = [
  { source: "vLLM 0.33", pattern: /tool choice requires --enable-auto-tool-choice/ },
  { source: "Ollama 0.24", pattern: /does not support tools/ },
  { source: "OpenRouter, 2026", pattern: /No endpoints found that support tool use/ },
  { source: "DashScope, 2025", pattern: /The tool call is not supported/ },
];

const WORDINGS = [
  NO_TOOLS.map((wording): PartWording => ({ ...wording, adapt: ["omit_read_tool_output"] })),
  EFFORT,
  EFFORT_VALUE,
  TOOL_CHOICE,
  FORMAT,
  TOOL_SCHEMA,
  HISTORY,
  EARLIER_REASONING,
  OUTPUT_LIMIT,
].flat();

export const adaptationsAskedBy = (message: string): ReadonlyArray<Adaptation> =>
  WORDINGS.flatMap(({ pattern, adapt }) => pattern.test(message) ? adapt : []);

/** The lowest output limit that a refusal says the server takes, or NaN. */
export const minOutputLimitIn = (message: string): number =>
  Number(MIN_OUTPUT_LIMIT.exec(message)?.[1]);

/** The highest output limit that a refusal says the server takes, or NaN. */
export const maxOutputLimitIn = (message: string): number =>
  Number(MAX_OUTPUT_LIMIT.exec(message)?.slice(1).find(Boolean));
