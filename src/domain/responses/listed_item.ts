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

/** The id for an item that came with none. `digits` are 32 of hex. */
export const assignedId = (item: JsonObject, digits: string): string => {
  const type = typeOfItem(item);
  return `${Object.hasOwn(PREFIXES, type) ? PREFIXES[type] ?? "" : "item"}_${digits}`;
};

export const isAssignedId = (id: unknown): boolean =>
  typeof id === "string" && /^[a-z]+_[0-9a-f]{32}$/.test(id);

/** Some input items list tools, and an MCP tool may come with its credentials. */
export const withoutSecrets = (item: JsonObject): JsonObject => {
  const tools = asArray(item.tools).map(asObject);
  if (!tools.some(({ type }) => type === "mcp")) return item;
  return { ...item, tools: tools.map(({ headers, authorization, server_url, ...tool }) => tool) };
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
