import { SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { describeCause } from "../../../../domain/text.ts";
import { McpError, sessionExpired } from "../mcp_error.ts";

/** Failures that come before any byte of the request is sent. */
const BEFORE_SENDING = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_)/;

/** Sorts what the SDK's HTTP transports throw by whether the request can have run. */
export const classifyHttpFailure = (cause: unknown): McpError | undefined => {
  if (!(cause instanceof Error)) return undefined;
  if (cause instanceof McpError) return cause;
  if ("code" in cause && BEFORE_SENDING.test(String(cause.code))) {
    const message = `Could not connect to the server: ${describeCause(cause)}.`;
    return new McpError({ reason: "Undelivered", message });
  }
  const code = statusOf(cause);
  if (code === undefined) return classifyHttpFailure(cause.cause);
  const said = cause.message.replace(/^.*?POSTing to endpoint[^:]*: ?/, "").replace(/\s+/g, " ");
  const message = `The server answered HTTP ${code}${said === "" ? "." : `: ${said}`}`;
  return new McpError({ reason: "Http", code, message });
};

/** Within a session, 404 means that it has expired. */
export const classifyInSession = (cause: unknown): McpError | undefined => {
  const error = classifyHttpFailure(cause);
  return error?.code === 404 ? sessionExpired() : error;
};

const statusOf = (cause: Error): number | undefined => {
  const status = cause instanceof StreamableHTTPError || cause instanceof SseError
    ? cause.code
    // The older transport throws a plain Error.
    : Number(/^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(cause.message)?.[1]);
  return status !== undefined && status >= 300 ? status : undefined;
};
