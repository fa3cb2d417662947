// How a request's `text.format` reaches the model: as a field that the server enforces, in words,
// or both.
import { stringifyJson } from "../json.ts";
import type { ResponseRequest } from "../responses/request.ts";
import type { ModelRequest } from "./protocol.ts";

type TextFormat = NonNullable<NonNullable<ResponseRequest["text"]>["format"]>;
export type JsonFormat = Exclude<TextFormat, { readonly type: "text" }>;

export const jsonFormatOf = ({ text }: ResponseRequest): JsonFormat | undefined =>
  text?.format == null || text.format.type === "text" ? undefined : text.format;

/** The format that the server is asked to enforce. */
export const enforcedFormat = (
  { request, describeFormat, choice }: ModelRequest,
): JsonFormat | undefined =>
  describeFormat && choice !== "none" ? undefined : jsonFormatOf(request);

/** The system prompt, and then the format if it has to be described. */
export const withFormatDescription = (system: string, call: ModelRequest): string => {
  const format = jsonFormatOf(call.request);
  if (format === undefined || !call.describeFormat) return system;
  return system === "" ? describe(format) : `${system}\n\n${describe(format)}`;
};

/** The words are the same in every round, so that the server's prompt cache holds. */
const describe = (format: JsonFormat): string => {
  const rule = "Your final answer must be one JSON object, with no other text and no Markdown. " +
    "This applies only to the final answer, and not to any tool calls before it.";
  if (format.type === "json_object") return rule;
  const purpose = format.description ? `\nWhat the answer is for: ${format.description}` : "";
  return `${rule}${purpose}\nThe answer must match this JSON Schema:\n${
    stringifyJson(format.schema)
  }`;
};
