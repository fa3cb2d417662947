import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Setup } from "../contract.ts";
import { ServerCard } from "./status/server.tsx";
import { Upstreams } from "./status/upstreams.tsx";

export function Status({ setup: { version, servers, builtins } }: { setup: Setup }): VNode {
  const [checks, setChecks] = useState(0);
  return (
    <div class="status">
      <div class="column stack loose">
        <header class="row">
          <h1>Status</h1>
          <span class="hint">Sluice {version}</span>
          <button type="button" class="push" onClick={() => setChecks(checks + 1)}>
            Check again
          </button>
        </header>
        <section class="stack" aria-label="Upstreams">
          <h2>Upstreams</h2>
          <Upstreams key={checks} />
        </section>
        <section key={checks} class="stack" aria-label="MCP servers">
          <h2>MCP servers</h2>
          {servers.length === 0 && (
            <p class="hint">
              None is configured. Add one under <code>mcpServers</code>.
            </p>
          )}
          {servers.map((server) => (
            <ServerCard
              key={server.label}
              server={server}
              serves={builtins.filter((one) => one.server === server.label).map(({ name }) => name)}
            />
          ))}
        </section>
      </div>
    </div>
  );
}
