import { SseError } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPError } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { describeCause } from "../../../domain/text.ts";
import { McpError } from "../mcp_error.ts";

/** Failures that come before any byte of the request is sent. */
const BEFORE_SENDING = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_)/;

/** Narrow, because a tool's own complaint about some other session must not bring a second run. */
const UNKNOWN_SESSION =
  /session[-_ ]?id|(invalid|unknown|expired|no \w+) session|(?<!\w )session (not found|expired)|server not initialized/i;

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

/**
 * Within a session, the specification says 404 for one that has expired. The reference server says
 * 400 and mentions the session.
 */
export const classifyInSession = (cause: unknown): McpError | undefined => {
  const error = classifyHttpFailure(cause);
  const expired = error?.code === 404 ||
    (error?.code === 400 && UNKNOWN_SESSION.test(error.message));
  return expired
    ? new McpError({ reason: "Undelivered", message: "The server no longer knows the session." })
    : error;
};

const statusOf = (cause: Error): number | undefined => {
  const status = cause instanceof StreamableHTTPError || cause instanceof SseError
    ? cause.code
    // The older transport throws a plain Error.
    : Number(/^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(cause.message)?.[1]);
  return status !== undefined && status >= 300 ? status : undefined;
};
