// The gateways that are compared, and the servers behind them.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { GatewaySpec } from "./gateway.ts";
import { model } from "./model.ts";
import { listen, mcpOverHttp } from "./servers.ts";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** The peer is Portkey, another gateway written for Node. */
const PEER_FOLDER = here("../../.cache/bench");
const PEER = join(PEER_FOLDER, "node_modules/@portkey-ai/gateway/build/start-server.js");

export function installPeer(): void {
  if (existsSync(PEER)) return;
  mkdirSync(PEER_FOLDER, { recursive: true });
  const manifest = {
    private: true,
    dependencies: { "@portkey-ai/gateway": "1.15.2" },
    // With a later version, Portkey does not stream.
    overrides: { "@hono/node-server": "1.13.8" },
  };
  writeFileSync(join(PEER_FOLDER, "package.json"), JSON.stringify(manifest));
  execFileSync("npm", ["install", "--ignore-scripts"], { cwd: PEER_FOLDER, stdio: "ignore" });
}

export interface Testbed {
  /** The baseline in floor.js. */
  readonly floor: GatewaySpec;
  /** With `store: false`, and its MCP server over HTTP. */
  readonly sluice: GatewaySpec;
  readonly sluiceOnStdio: GatewaySpec;
  /** In front of the model's Chat Completions, with a context window that prompts are fitted to. */
  readonly sluiceOnChat: GatewaySpec;
  /** Missing if it cannot be run. */
  readonly peer: GatewaySpec | undefined;
  /** The floor, Sluice, Sluice with SQLite, Sluice on Chat, and the peer. */
  readonly all: ReadonlyArray<GatewaySpec>;
  readonly modelPort: number;
  readonly mcp: { readonly setUps: number };
  readonly folder: string;
  readonly close: () => void;
}

export async function makeTestbed(withPeer: boolean): Promise<Testbed> {
  const folder = mkdtempSync(join(tmpdir(), "sluice-bench-"));
  const mcp = { setUps: 0 };
  const servers = [await listen(model), await listen(mcpOverHttp(mcp))] as const;
  const [url = "", mcpUrl = ""] = servers.map(({ port }) => `http://127.0.0.1:${port}/v1`);

  const sluiceWith = (
    name: string,
    store: boolean,
    tools: object,
    upstream: object = { api: "responses" },
  ): GatewaySpec => ({
    name,
    fields: { store },
    command: (port) => {
      const path = join(folder, `${port}.json`);
      const upstreams = { scripted: { url, ...upstream } };
      const config = { port, upstreams, mcpServers: { tools }, store: `sqlite:${path}.db` };
      writeFileSync(path, JSON.stringify(config));
      return [here("../../dist/cli/main.js"), "serve", "--config", path];
    },
  });
  const floor: GatewaySpec = {
    name: "floor",
    command: (port) => [here("floor.js"), `${port}`, url],
  };
  const sluice = sluiceWith("Sluice", false, { url: mcpUrl });
  const onChat = { api: "chat", contextWindow: 400_000 };
  const sluiceOnChat = sluiceWith("on Chat", false, { url: mcpUrl }, onChat);
  const peer: GatewaySpec = {
    name: "Portkey",
    command: (port) => [PEER, `--port=${port}`, "--headless"],
    headers: { "x-portkey-provider": "openai", "x-portkey-custom-host": url },
  };
  return {
    floor,
    sluice,
    sluiceOnStdio: sluiceWith("Sluice", false, {
      command: process.execPath,
      args: [here("tools.js")],
    }),
    sluiceOnChat,
    peer: withPeer ? peer : undefined,
    all: [
      floor,
      sluice,
      sluiceWith("with SQLite", true, { url: mcpUrl }),
      sluiceOnChat,
      ...withPeer ? [peer] : [],
    ],
    modelPort: servers[0].port,
    mcp,
    folder,
    close: () => {
      for (const server of servers) server.close();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export const WITH_TOOLS = {
  tools: [{ type: "mcp", server_label: "tools", require_approval: "never" }],
};
