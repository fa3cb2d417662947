import { adaptation, type Workaround } from "../workarounds.ts";

/** The ways in which a request can be adapted to its server, and what the log says of each. */
const DESCRIPTIONS = {
  nine_character_call_ids: "Tool call ids are replaced with ones of nine characters.",
  kimi_call_ids: "Tool call ids are replaced with ones of the form functions.NAME:N.",
  assistant_after_tool: "An assistant message is put between a tool message and a user message.",
  system_as_user: "The system prompt is sent at the start of the first user message.",
  separate_text_parts: "A blank line is put between the text parts of a message.",
  plain_items: "Items of the history that the server does not know are sent as calls and messages.",
  files_as_text: "Files are sent as their text, and not whole.",
  omit_earlier_files: "A file that Sluice does not have, from an earlier turn, becomes a note.",
  omit_read_tool_output: "The model is not offered read_tool_output for a long document.",
  tools_with_history: "Tools are sent with a history of calls, even when none may be called.",
  empty_call_content: "An assistant message that has only calls is sent with empty text.",
  tool_result_names: "A tool message is sent with the name of its tool.",

  empty_reasoning: "An assistant turn that had no reasoning is sent with an empty one.",
  blank_reasoning: "An assistant turn that had no reasoning is sent with a space for it.",
  omit_reasoning_content: "The reasoning_content of earlier turns is left out.",
  omit_earlier_reasoning: "The reasoning of earlier turns is left out.",
  nearest_effort: "The reasoning effort is replaced with the nearest one that the server takes.",
  omit_effort: "The reasoning effort is left out.",
  omit_reasoning_summary: "The server is not asked for a summary of the reasoning.",

  max_completion_tokens: "The output limit is sent as max_completion_tokens.",
  minimum_output_tokens: "The output limit is raised to the lowest that the server takes.",
  maximum_output_tokens: "The output limit is lowered to one that the server takes.",

  named_choice_as_required: "A tool_choice that names a tool is sent as required, with it alone.",
  forced_choice_as_auto: "A tool_choice that forces a call is sent as auto.",
  omit_tool_choice: "tool_choice is left out.",

  describe_format: "The output format is described in the prompt, as well as being enforced.",
  json_object_as_schema: "The json_object format is sent as a schema that allows any object.",
  json_schema_as_object: "A json_schema format is sent as json_object, and put in the prompt.",
  format_in_prompt: "The output format is described in the prompt, and is not enforced.",

  flat_root_schemas: "The alternatives at the top of a tool's schema are merged into one object.",
  inline_schema_refs: "Each $ref in a tool's schema is replaced with what it refers to.",
  grammar_schemas: "Tools' schemas do without what cannot be made into a grammar.",
  basic_schemas: "Tools' schemas have only basic keywords, with the rest in their descriptions.",
  plain_schemas: "Tools' schemas have one type for each value, with the rest in descriptions.",
  typed_schemas: "A value that may be of any type is given one in its tool's schema.",
  omit_hosted_tools:
    "Built-in tools, such as web_search, are left out. The server cannot run them.",
  tool_descriptions: "A tool that has no description is sent with its name for one.",
  omit_strict: "The strict flag of tools is left out.",

  omit_stream_options: "stream_options is left out, so the server may not report its usage.",
  omit_include: "include is left out, so the server returns no encrypted reasoning.",
  omit_user: "user and safety_identifier are left out.",
  omit_prompt_cache: "prompt_cache_key and prompt_cache_retention are left out.",
  omit_service_tier: "service_tier is left out.",
  omit_truncation: "truncation is left out.",
  omit_verbosity: "verbosity is left out.",
  omit_parallel_tool_calls: "parallel_tool_calls is left out.",
  omit_penalties: "presence_penalty and frequency_penalty are left out.",
  omit_top_p: "top_p is left out.",
  omit_temperature: "temperature is left out.",

  limit_images: "The server refuses some or all images, so they are made smaller or left out.",
  omit_refused_images: "An image that the server refused is replaced with a note.",
};

export type Adaptation = keyof typeof DESCRIPTIONS;

export const asWorkaround = (name: Adaptation): Workaround => adaptation(name, DESCRIPTIONS[name]);
