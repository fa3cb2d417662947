import type { Effect, Scope } from "effect";
import type { JsonObject } from "../../../domain/json.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import type { McpError } from "./mcp_error.ts";

/** An initialised session with one MCP server. */
export interface Connection {
  /** Has no timeout of its own. Interrupting it cancels the request on the server. */
  readonly request: (
    method: string,
    params: JsonObject,
    onProgress?: (progress: JsonObject) => void,
  ) => Effect.Effect<JsonObject, McpError>;
  /** How many times the server has said that its tools changed. */
  readonly toolChanges: () => number;
  /** Whether the session is over: the process ended, or the server no longer knows it. */
  readonly isBroken: () => boolean;
  readonly broken: Effect.Effect<void>;
  /** Declares the session over. */
  readonly abandon: Effect.Effect<void>;
}

/** Opens a connection, which lasts until the scope closes. */
export type Dial = (binding: Binding) => Effect.Effect<Connection, McpError, Scope.Scope>;
