import { Data } from "effect";
import { failedResult, RpcCode, type ToolResult } from "../../../domain/tools/result.ts";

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
