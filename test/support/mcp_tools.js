import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

/**
 * A real MCP server for `tools`: by name, a `run(args, extra)` function or an object with `run` and
 * the rest of a definition. `run` returns text or a whole result, which is sent unchecked. With
 * `readResource(uri, extra)`, which returns a resource's `contents`, it also serves resources.
 */
export function mcpServerOf(
  tools,
  { onList = () => {}, onCall = () => {}, readResource, instructions } = {},
) {
  const capabilities = { tools: {}, ...readResource && { resources: {} } };
  const server = new Server({ name: "test", version: "1" }, { capabilities, instructions });
  const definition = (name) =>
    typeof tools[name] === "function" ? { run: tools[name] } : tools[name];

  server.setRequestHandler(ListToolsRequestSchema, () => {
    onList();
    return {
      tools: Object.keys(tools).map((name) => ({
        name,
        inputSchema: { type: "object" },
        ...definition(name),
        run: undefined,
      })),
    };
  });
  // The SDK would refuse the malformed results that some tests need.
  server.fallbackRequestHandler = async ({ method, params }, extra) => {
    if (method === "resources/read") return { contents: await readResource(params.uri, extra) };
    onCall({ name: params.name, args: params.arguments, headers: extra.requestInfo?.headers });
    const progress = (fields) =>
      extra.sendNotification({
        method: "notifications/progress",
        params: { progressToken: params._meta.progressToken, progress: 1, ...fields },
      });
    const result = await definition(params.name).run(params.arguments, { ...extra, progress });
    return typeof result === "string" ? { content: [{ type: "text", text: result }] } : result;
  };
  return server;
}
