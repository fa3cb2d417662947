// An MCP server for the benchmark. Run as a program, it serves on stdio.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const LINE = "A line of a long log, with the number 12345 and a few more words in it.\n";

function resultOf({ file, size, rows }) {
  if (rows) {
    const log = Array.from({ length: rows }, (_, id) => ({ id, text: LINE.repeat(5) }));
    return { content: [{ type: "text", text: `${rows} rows` }], structuredContent: { log } };
  }
  const block = file
    ? { type: "image", mimeType: "image/png", data: readFileSync(file, "base64") }
    : { type: "text", text: "".padEnd(size, LINE) };
  return { content: [block] };
}

/** Its one tool, `get`, gives the image in `file`, `size` bytes of text, or `rows` of 400 bytes. */
export function toolServer(onList = () => {}) {
  const server = new Server({ name: "bench", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, () => {
    onList();
    return { tools: [{ name: "get", inputSchema: { type: "object" } }] };
  });
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => resultOf(params.arguments));
  return server;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await toolServer().connect(new StdioServerTransport());
}
