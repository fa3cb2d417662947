import { asArray, asObject, asString, type JsonObject } from "../json.ts";

const PREFIXES: Readonly<Record<string, string>> = {
  message: "msg",
  reasoning: "rs",
  function_call: "fc",
  function_call_output: "fco",
  mcp_approval_response: "mcpa",
};

/** Clients may leave out the `type` of a message and of a reference. */
export const typeOfItem = ({ type, id, role, content }: JsonObject): string =>
  type != null
    ? asString(type)
    : id && role === undefined && content === undefined
    ? "item_reference"
    : "message";

export const idPrefixOf = (item: JsonObject): string => {
  const type = typeOfItem(item);
  return Object.hasOwn(PREFIXES, type) ? PREFIXES[type] ?? "" : "item";
};

/** An item in the full form that OpenAI lists it in, however briefly it was sent. */
export const listedItem = (item: JsonObject): JsonObject => {
  const type = typeOfItem(item);
  if (type === "function_call" || type === "function_call_output") {
    return { ...item, status: item.status ?? "completed" };
  }
  if (type !== "message") return item;
  const textType = item.role === "assistant" ? "output_text" : "input_text";
  const parts = typeof item.content === "string"
    ? [{ type: textType, text: item.content }]
    : asArray(item.content).map(asObject);
  const content = parts.map((part) =>
    part.type === "output_text" ? { ...part, annotations: part.annotations ?? [] } : part
  );
  return { ...item, type, status: item.status ?? "completed", content };
};
