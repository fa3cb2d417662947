// Turns the body of a model call, in either protocol, into a request for Ollama's own chat route
// that gives about the same prompt.
import {
  asObject,
  asObjects,
  asString,
  type JsonObject,
  parseJson,
  withoutEmpty,
} from "../json.ts";

export interface OllamaChat {
  readonly model: unknown;
  readonly messages: ReadonlyArray<JsonObject>;
  readonly tools: ReadonlyArray<JsonObject>;
}

export const toOllamaChat = (body: JsonObject): OllamaChat => ({
  model: body.model,
  messages: [
    ...body.instructions ? [{ role: "system", content: body.instructions }] : [],
    ...asObjects(body.messages ?? body.input).map(messageOf),
  ],
  tools: asObjects(body.tools).map((tool) => ({
    type: "function",
    function: tool.function ?? tool,
  })),
});

/** A Chat message has no `type`. Every item of the Responses API has one. */
const messageOf = (item: JsonObject): JsonObject => {
  switch (item.type) {
    case "function_call":
      return { role: "assistant", tool_calls: [callOf(item)] };
    case "function_call_output":
      return { role: "tool", ...contentOf(item.output) };
    case "reasoning":
      // Ollama's "encrypted" reasoning is the plain text.
      return { role: "assistant", thinking: asString(item.encrypted_content) };
    default:
      return withoutEmpty({
        role: item.role ?? "assistant",
        ...contentOf(item.content),
        thinking: item.reasoning,
        tool_calls: item.tool_calls &&
          asObjects(item.tool_calls).map((call) => callOf(asObject(call.function))),
      });
  }
};

const callOf = (call: JsonObject): JsonObject => ({
  function: { name: call.name, arguments: asObject(parseJson(asString(call.arguments))) },
});

const contentOf = (content: unknown): JsonObject => {
  if (!Array.isArray(content)) return { content: asString(content) };
  const parts = asObjects(content);
  const urls = parts.map(({ image_url }) => asString(asObject(image_url).url ?? image_url));
  return {
    content: parts.map(({ text }) => asString(text)).join("\n\n"),
    images: urls.filter((url) => url.startsWith("data:"))
      .map((url) => url.slice(url.indexOf(",") + 1)),
  };
};
