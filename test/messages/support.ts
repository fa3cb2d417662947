import { startWithModel } from "../support/gateway.ts";
import { startMcp, startWithTools } from "../support/mcp.ts";
import { messagesClientOf } from "../support/messages.ts";

const withClient = (started) => ({ ...started, client: messagesClientOf(started.gateway) });

export const withModel = async (...args) => withClient(await startWithModel(...args));

export const withTools = async (...args) => withClient(await startWithTools(...args));

export const SEARCH_TOOL = { type: "web_search_20250305", name: "web_search" };

/** A gateway whose web search finds one page, and which has an attached tool too. */
export async function withSearch(script, search = () => "Low at six: https://tides.example/oslo") {
  const [web, attached] = [await startMcp({ search }), await startMcp({ tide: () => "Low." })];
  const started = await withModel(script, {
    mcpServers: { web: { url: web.url }, s: { url: attached.url, attach: true } },
    builtinTools: { web_search: { server: "web", tool: "search" } },
  });
  return { ...started, web };
}

export const searching = (query) => ({ calls: [{ name: "web_search", arguments: { query } }] });

export const text = (text, fields = {}) => ({ type: "text", text, ...fields });

export const base64Source = (media_type, bytes) => ({
  type: "base64",
  media_type,
  data: Buffer.from(bytes).toString("base64"),
});

export const THINKS = { thinking: { type: "adaptive" } };

/** The two ways to get a message, which must agree. */
export const WAYS = {
  blocking: (client, ...args) => client.create(...args),
  streamed: async (client, ...args) => (await client.stream(...args)).message,
};
