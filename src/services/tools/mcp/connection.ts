import { Data, Effect, type Scope } from "effect";
import type { JsonObject } from "../../../domain/json.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import { failedResult, RpcCode, type ToolResult } from "../../../domain/tools/result.ts";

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

/** Why a request to an MCP server got no result. */
export class McpError extends Data.TaggedError("McpError")<{
  /**
   * - `Forbidden`: the server is at an address that a request may not reach.
   * - `Undelivered`: the request surely never ran, so it is safe to send again.
   * - `Lost`: the connection broke after the request was sent. It may have run.
   * - `Http` and `Rpc`: the server answered with this status or JSON-RPC `code`.
   * - `Timeout` and `Limit`: the gateway gave up at one of its limits.
   */
  readonly reason: "Forbidden" | "Undelivered" | "Lost" | "Http" | "Rpc" | "Timeout" | "Limit";
  readonly message: string;
  readonly code?: number;
}> {}

export const sessionExpired = (): McpError =>
  new McpError({ reason: "Undelivered", message: "The server no longer knows the session." });

/** A failed call, as the result that the model reads. */
export const toResult = ({ reason, message, code }: McpError): ToolResult => {
  switch (reason) {
    case "Http":
      return failedResult({ _tag: "Http", code: code ?? 500, message });
    case "Lost":
      return failedResult({
        _tag: "Protocol",
        code: RpcCode.connectionLost,
        message: `${message} The outcome of the call is unknown: it may have run.`,
      });
    case "Undelivered":
    case "Forbidden":
      return failedResult({
        _tag: "Protocol",
        code: RpcCode.connectionLost,
        message: `${message} The call did not run.`,
      });
    case "Timeout":
      return failedResult({ _tag: "Protocol", code: RpcCode.timeout, message });
    case "Rpc":
    case "Limit":
      return failedResult({ _tag: "Protocol", code: code ?? RpcCode.internal, message });
  }
};

const PING_WAIT = "5 seconds";

/** A server that does not know the method has still answered. */
export const ping = (connection: Connection): Effect.Effect<void, McpError> =>
  connection.request("ping", {}).pipe(
    Effect.catchIf(({ reason }) => reason === "Rpc", () => Effect.void),
    Effect.timeoutFail({
      duration: PING_WAIT,
      onTimeout: () =>
        new McpError({ reason: "Timeout", message: `The server did not answer in ${PING_WAIT}.` }),
    }),
  );

/** After a timeout the server may be frozen, and would then time out every later call. */
export const checkAlive = (connection: Connection): Effect.Effect<void, McpError> =>
  Effect.catchAll(ping(connection), ({ reason }) =>
    reason === "Timeout"
      ? Effect.zipRight(
        connection.abandon,
        new McpError({ reason: "Undelivered", message: "The server is frozen." }),
      )
      : Effect.void);
