// A server on version 2 of the SDK, which speaks revision 2026-07-28. Run this file to serve it on
// stdio, with the argument "reject" to refuse the older revisions.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

export const PATH = fileURLToPath(import.meta.url);

/** Takes tools as `mcpServerOf` does. The SDK checks their arguments and results. */
export function currentServerOf(tools, options = {}) {
  const server = new McpServer({ name: "current", version: "1" }, options);
  for (const [name, tool] of Object.entries(tools)) {
    const { run, inputSchema = { type: "object" }, ...rest } = tool.run ? tool : { run: tool };
    const definition = { ...rest, inputSchema: fromJsonSchema(inputSchema) };
    server.registerTool(name, definition, async (args, context) => {
      const result = await run(args, context);
      return typeof result === "string" ? { content: [{ type: "text", text: result }] } : result;
    });
  }
  return server;
}

/** A tool that says which revision its call came in. */
export const revision = (_, { mcpReq }) =>
  mcpReq.envelope?.["io.modelcontextprotocol/protocolVersion"] ?? "older";

if (process.argv[1] === PATH) {
  const { STARTS, DELAY = "0" } = process.env;
  if (STARTS) appendFileSync(STARTS, "started\n");
  await sleep(Number(DELAY));
  serveStdio(() => {
    const server = currentServerOf({
      revision,
      unlock: () => {
        server.registerTool("unlocked", {}, () => ({ content: [{ type: "text", text: "Open" }] }));
        return "Unlocked";
      },
    }, { instructions: "Be brief." });
    return server;
  }, { legacy: process.argv[2] });
}
