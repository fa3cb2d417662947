import { itemsOf, startWithModel } from "../support/gateway.ts";
import { stdioServer } from "../support/mcp.ts";
import { calling, DONE } from "../support/tools.ts";

/** Makes each call in a round of its own, and gives their items. */
export async function runCalls(calls, { server, ...config } = {}) {
  const script = [...calls.map((call) => calling(call)), DONE];
  const { gateway } = await startWithModel(script, {
    mcpServers: { s: stdioServer({ attach: true, ...server }) },
    ...config,
  });
  return { gateway, items: itemsOf((await gateway.stream()).response, "mcp_call") };
}
