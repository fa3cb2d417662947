// Tools and items in the shapes that Codex sends.
import { functionTool } from "./gateway.ts";

export const CODEX = { originator: "codex_exec" };

export const PATCH = '*** Begin Patch\n*** Add File: a.txt\n+say "hi"\n*** End Patch\n';

export const APPLY_PATCH = {
  type: "custom",
  name: "apply_patch",
  description: "Edits files.",
  format: { type: "grammar", syntax: "lark", definition: 'start: "*** Begin Patch" /(.|\\n)+/' },
};

export const SEARCH = { type: "tool_search", execution: "client" };

/** Each tool is a definition, or the name of a function. */
export const namespace = (name, ...tools) => ({
  type: "namespace",
  name,
  description: `All of ${name.slice(0, 20)}.`,
  tools: tools.map((tool) => typeof tool === "string" ? functionTool(tool) : tool),
});

export const deferred = (name) => ({ ...functionTool(name), defer_loading: true });

export const user = (content) => ({ role: "user", content });

/** A turn with one call. */
export const callTo = (name, args) => ({ calls: [{ name, arguments: args }] });

/** The name and arguments of each call in an upstream request of either protocol. */
export const callsIn = (body) =>
  (body.messages?.flatMap(({ tool_calls = [] }) => tool_calls.map((call) => call.function)) ??
    body.input.filter(({ type }) => type === "function_call"))
    .map((call) => [call.name, call.arguments]);

export const functionsIn = (body) => body.tools.map((tool) => tool.function ?? tool);
