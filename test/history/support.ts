import { expect } from "vitest";
import { sqliteUrl } from "../store/support.ts";
import { startGateway } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";

export const approvalResponse = ({ id }, approve = true, fields = {}) => ({
  type: "mcp_approval_response",
  approval_request_id: id,
  approve,
  ...fields,
});

export const promptOf = (body) => body.messages ?? body.input;

/** Checks that a prompt cache would hit: `later` begins with the very bytes of `earlier`. */
export function expectPrefix(earlier, later) {
  const head = promptOf(later).slice(0, promptOf(earlier).length);
  expect(head).toEqual(promptOf(earlier));
  expect(JSON.stringify([later.tools, head]))
    .toBe(JSON.stringify([earlier.tools, promptOf(earlier)]));
}

/**
 * A gateway on a SQLite file, with an MCP server under the label "s". `restart` gives a new gateway
 * on the same file, with any changes to the config.
 */
export async function startPersistent(
  script,
  tools,
  { api, server, mcp: mcpOptions, options, ...config } = {},
) {
  const [mcp, model] = await Promise.all([
    startMcp(tools, mcpOptions),
    startModel(script),
  ]);
  const base = {
    store: sqliteUrl(),
    upstreams: { local: { url: model.url, api } },
    mcpServers: { s: { url: mcp.url, attach: true, ...server } },
    ...config,
  };
  let gateway = await startGateway(base, options);
  const restart = async (changes) => {
    await gateway.stop();
    return gateway = await startGateway({ ...base, ...changes }, options);
  };
  return { mcp, model, gateway, restart, store: base.store };
}
