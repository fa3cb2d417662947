import { formatSize } from "../../domain/text.ts";
import { McpError } from "./mcp_error.ts";

export const tooLarge = (limit: number): McpError =>
  new McpError({
    reason: "Limit",
    message: `The server's answer is larger than ${formatSize(limit)} (limits.messageSize).`,
  });
