import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { mcpServerOf } from "../../support/mcp_tools.js";
import { faultyTools } from "./tools.js";

await mcpServerOf(faultyTools(process.argv[2], {
  name: "stdio",
  die: () => process.kill(process.pid, "SIGKILL"),
  // It answers first, so the next call finds that it has exited or is exiting.
  restart: () => void setTimeout(() => process.exit(0), 5),
})).connect(new StdioServerTransport());
