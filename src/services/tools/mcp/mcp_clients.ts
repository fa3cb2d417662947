import { Context, Effect, Layer } from "effect";
import type { JsonObject } from "../../../domain/json.ts";
import type { Binding, ListedTool } from "../../../domain/tools/mcp_server.ts";
import type { ToolResult } from "../../../domain/tools/result.ts";
import type { Config } from "../../config.ts";
import { makeMcpClients } from "./clients.ts";
import { dialer } from "./connect.ts";
import type { McpError } from "./mcp_error.ts";

export interface ToolCall {
  readonly tool: ListedTool;
  readonly arguments: JsonObject;
  /** Whether the conversation has called this server before, and so may count on its state. */
  readonly continues: boolean;
  /** Gets the `params` of each progress notification. */
  readonly onProgress?: (progress: JsonObject) => void;
}

/** The MCP servers, behind pooled connections. */
export class McpClients extends Context.Tag("sluice/McpClients")<McpClients, {
  /** All of a server's tools, from the cache until the server says that they changed. */
  readonly listTools: (binding: Binding) => Effect.Effect<ReadonlyArray<ListedTool>, McpError>;
  /** Succeeds if the server answers now. It is started or connected to if need be. */
  readonly ping: (binding: Binding) => Effect.Effect<void, McpError>;
  /** A failure is a result. Interrupting the call cancels it on the server. */
  readonly callTool: (binding: Binding, call: ToolCall) => Effect.Effect<ToolResult>;
}>() {
  /** Connects over stdio, streamable HTTP or SSE. Its finalizer stops every server it started. */
  static readonly layer: Layer.Layer<McpClients, never, Config> = Layer.scoped(
    McpClients,
    Effect.flatMap(dialer, makeMcpClients),
  );
}
