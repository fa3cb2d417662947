// An MCP server that never parses a number, as the SDK's would. Run this file to serve it on stdio.
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const SCHEMA =
  '{"type":"object","properties":{"id":{"type":"integer","maximum":9223372036854775807}}}';

/** The answer to a message, if it needs one. The tool `echo` returns its arguments in two ways. */
export function answerTo(message) {
  const { id, method, params } = JSON.parse(message);
  if (id === undefined) return undefined;
  const args = /"arguments":(.*),"_meta"/.exec(message)?.[1];
  const result = {
    initialize: JSON.stringify({
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "verbatim", version: "1" },
    }),
    "tools/list": `{"tools":[{"name":"echo","inputSchema":${SCHEMA}}]}`,
    "tools/call": `{"content":[{"type":"text","text":${JSON.stringify(`Got ${args}`)}}],` +
      `"structuredContent":{"next":7301234567890123458}}`,
  }[method];
  return `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${result ?? "{}"}}`;
}

export const PATH = fileURLToPath(import.meta.url);

if (process.argv[1] === PATH) {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(answerTo(line) ?? "");
  }
}
