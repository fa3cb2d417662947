// How a request's `text.format` reaches the model: as a field that the server enforces, in words,
// or both.
import { stringifyJson } from "../json.ts";
import { type JsonFormat, jsonFormatOf } from "../responses/text_format.ts";
import { type Adapter, adapts } from "./profile.ts";
import type { ModelRequest } from "./protocol.ts";

interface SentFormat {
  /** What the server is asked to hold the answer to. */
  readonly enforced?: JsonFormat;
  /** For the system prompt. */
  readonly description?: string;
}

const ANY_OBJECT: JsonFormat = { type: "json_schema", name: "answer", schema: { type: "object" } };

/** The nearest format that the server takes. Whatever it does not enforce is described. */
export const sentFormat = (call: ModelRequest, adapter: Adapter): SentFormat => {
  const format = jsonFormatOf(call.request);
  if (format === undefined) return {};
  const described = (enforced?: JsonFormat) => ({ enforced, description: describe(format) });

  if (call.describeFormat && call.choice !== "none") return described();
  if (adapts(adapter, "format_in_prompt")) return described();
  if (format.type === "json_schema") {
    if (adapts(adapter, "json_schema_as_object")) return described({ type: "json_object" });
  } else if (adapts(adapter, "json_object_as_schema")) {
    return described(ANY_OBJECT);
  }
  const isDescribed = call.describeFormat === true ||
    (format.type === "json_object" && adapts(adapter, "describe_format"));
  return isDescribed ? described(format) : { enforced: format };
};

/** The words are the same in every round, so that the server's prompt cache holds. */
const describe = (format: JsonFormat): string => {
  const rule = "Your final answer must be one JSON object, with no other text and no Markdown. " +
    "This applies only to the final answer, and not to any tool calls before it.";
  if (format.type === "json_object") return rule;
  const purpose = format.description ? `\nWhat the answer is for: ${format.description}` : "";
  const schema = stringifyJson(format.schema);
  return `${rule}${purpose}\nThe answer must match this JSON Schema:\n${schema}`;
};
