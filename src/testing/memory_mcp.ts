import { Context, Deferred, Effect, Layer, Record, Schema } from "effect";
import { McpServerConfig } from "../domain/config/schema.ts";
import { asObject, asString, type JsonObject, parseJson, stringifyJson } from "../domain/json.ts";
import { Config } from "../services/config.ts";
import { type Connection, McpError } from "../services/tools/mcp/connection.ts";
import { makeMcpClients, McpClients } from "../services/tools/mcp/mcp_clients.ts";

/**
 * A tool of a server in `memoryMcpLayer`.
 *
 * @example
 * ```ts
 * const echo: MemoryTool = { readOnly: true, run: (args) => Effect.succeed(String(args.text)) };
 * ```
 */
export interface MemoryTool {
  readonly description?: string;
  /** A JSON Schema for the arguments. The default accepts any object. */
  readonly inputSchema?: JsonObject;
  readonly readOnly?: boolean;
  /** Returns text or a whole MCP result. Running `progress` sends a progress notification. */
  readonly run: (
    args: JsonObject,
    progress: (notification?: JsonObject) => Effect.Effect<void>,
  ) => Effect.Effect<string | JsonObject, McpError>;
}

type Tools = Readonly<Record<string, MemoryTool>>;

/**
 * Provides MCP servers that run in memory, keyed by label and then by tool name. A request can name
 * each server by its label alone. Pooling, caching and timeouts work as they do for real servers.
 *
 * @example
 * ```ts
 * const servers = memoryMcpLayer({ weather: { today: { run: () => Effect.succeed("Sunny") } } });
 * const gateway = Gateway.layer({}, { services: servers });
 * ```
 */
export const memoryMcpLayer = (
  servers: Readonly<Record<string, Tools>>,
): Layer.Layer<McpClients | Config, never, Config> =>
  Layer.scopedContext(Effect.gen(function* () {
    const settings = yield* Config;
    const clients = yield* makeMcpClients(({ label }) => {
      const tools = servers[label];
      const message = "No server in memory has this label.";
      return tools
        ? Effect.map(Deferred.make<void>(), (broken) => memoryConnection(tools, broken))
        : new McpError({ reason: "Undelivered", message });
    });
    const configs = Record.map(servers, (_, command) =>
      Schema.decodeSync(McpServerConfig)({ command }));
    return Context.make(McpClients, clients).pipe(
      Context.add(Config, { ...settings, mcpServers: { ...configs, ...settings.mcpServers } }),
    );
  }));

const memoryConnection = (tools: Tools, broken: Deferred.Deferred<void>): Connection => ({
  request: (method, params, { onProgress } = {}) => {
    if (method === "tools/list") {
      return Effect.succeed({ tools: Object.entries(tools).map(toDefinition) });
    }
    if (method === "ping") return Effect.succeed({});
    const tool = tools[asString(params.name)];
    if (tool === undefined) return Effect.dieMessage("A tool that was never listed was called.");
    const progress = (notification: JsonObject = {}) =>
      Effect.sync(() => onProgress?.(notification));
    // As on the wire, so that `1.0` reaches the tool as an ordinary number.
    const args = asObject(parseJson(stringifyJson(params.arguments)));
    return Effect.map(
      tool.run(args, progress),
      (text) => typeof text === "string" ? { content: [{ type: "text", text }] } : text,
    );
  },
  toolListChanges: () => 0,
  broken,
});

const toDefinition = ([name, { description, inputSchema, readOnly }]: [string, MemoryTool]) => ({
  name,
  description,
  inputSchema,
  annotations: { readOnlyHint: readOnly },
});
