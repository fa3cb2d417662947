import { Data } from "effect";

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
