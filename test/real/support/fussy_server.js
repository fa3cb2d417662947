// An older stdio server with the fault that its first argument names.
import { appendFileSync } from "node:fs";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { mcpServerOf } from "../../support/mcp_tools.js";

const [fault, own] = process.argv.slice(2);
appendFileSync(process.env.STARTS, "started\n");

const transport = new StdioServerTransport();
let revision;
await mcpServerOf({ revision: () => revision }).connect(transport);

const handle = transport.onmessage;
transport.onmessage = (message) => {
  const { id, method, params } = message;
  if (method === "initialize") {
    if (own === undefined || params.protocolVersion === own) revision = params.protocolVersion;
    else {
      // The first is the specification's example, and the second names no revision.
      const data = { supported: [own], requested: params.protocolVersion };
      const error = fault === "names"
        ? { code: -32602, message: "Unsupported protocol version", data }
        : { code: -32600, message: "Bad version" };
      return void transport.send({ jsonrpc: "2.0", id, error });
    }
  }
  // Rust's rmcp exits on any request before `initialize`.
  if (revision === undefined && fault === "exits") process.exit(1);
  if (revision === undefined && fault === "ignores") return;
  handle(message);
};
