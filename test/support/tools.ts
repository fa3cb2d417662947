import { startWithModel } from "./gateway.ts";
import { startMcp } from "./mcp.ts";

/** A gateway, a scripted model, and a real MCP server that is attached under the label "s". */
export async function startWithTools(script, tools, { mcp: mcpOptions, server, ...config } = {}) {
  const mcp = await startMcp(tools, mcpOptions);
  const mcpServers = { s: { url: mcp.url, attach: true, ...server } };
  return { mcp, ...await startWithModel(script, { mcpServers, ...config }) };
}

/** A turn that calls tools of the server "s", each given as a name or `[name, arguments]`. */
export const calling = (...calls) => ({
  calls: calls.map((call) => [call].flat()).map(([name, args]) => ({
    name: `s__${name}`,
    arguments: args,
  })),
});

export const DONE = { text: "Done." };

/** A script for any number of responses: `turn` first, then an answer once there are results. */
export const thenAnswer = (turn) => (body) => {
  const last = (body.messages ?? body.input).at(-1);
  return last.role === "user" && !JSON.stringify(last).includes("image_url") ? turn : DONE;
};
