// Stages a recorded OpenAI exchange again, with a loopback MCP server and a scripted model that do
// what the recorded ones did.
import { answerOf, itemsOf, startWithModel } from "../../support/gateway.ts";
import { startMcp } from "../../support/mcp.ts";
import { recorded } from "./data.ts";

/** A tool that a filter in the recorded request must hide. */
const UNLISTED = { unlisted: () => "unreachable" };

function resultOf({ output, error }) {
  if (error === null) return output;
  if (error.type === "mcp_protocol_error") {
    throw Object.assign(new Error(error.message), { code: error.code });
  }
  return { isError: true, content: error.content.map(({ type, text }) => ({ type, text })) };
}

function startServerOf(response, { filtered, down }) {
  const [listing] = itemsOf(response, "mcp_list_tools");
  const calls = itemsOf(response, "mcp_call");
  const tools = listing.tools.map(({ name, description, input_schema, annotations }) => [name, {
    description,
    inputSchema: input_schema,
    annotations: { readOnlyHint: annotations.read_only },
    run: () => resultOf(calls.shift()),
  }]);
  const intercept = (_, reply, body) => {
    if (down) return reply.writeHead(500).end();
    const fails = body?.method === "tools/call" && calls[0].error?.type === "http_error";
    return fails && reply.writeHead(calls.shift().error.code).end();
  };
  return startMcp({ ...Object.fromEntries(tools), ...filtered && UNLISTED }, { intercept });
}

const turnOf = (item) =>
  item.type === "message"
    ? { text: answerOf({ output: [item] }) }
    : { calls: [{ name: `${item.server_label}__${item.name}`, arguments: item.arguments }] };

/**
 * Gives a gateway, the recorded request with the loopback server in it, and what OpenAI answered.
 * `request` stands in for a recorded one, and `amend` changes the model's turns.
 */
export async function replayRecording(file, { request, upstream, amend = (turns) => turns } = {}) {
  const events = recorded(`openai-public/${file}`);
  const response = events.at(-1).response ?? events[0];
  const original = request?.(response) ??
    recorded(`openai-public/${file.replace(/\.jsonl?$/, ".request.json")}`)[0];
  // Connectors and tool search are OpenAI's own, and play no part in what is compared.
  const { connector_id, defer_loading, ...tool } = original.tools.find(({ type }) =>
    type === "mcp"
  );
  const down = response.status === "failed";
  const mcp = await startServerOf(response, { filtered: tool.allowed_tools != null, down });
  const turns = response.output.filter(({ type }) => !/reasoning|list_tools/.test(type)).map(
    turnOf,
  );
  return {
    ...await startWithModel(amend(turns), { allowNet: [mcp.host], upstream }),
    mcp,
    request: { ...original, stream: undefined, tools: [{ ...tool, server_url: mcp.url }] },
    openai: { events, response },
  };
}
