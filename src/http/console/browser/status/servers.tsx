import type { VNode } from "preact";
import type { ServerSetup, ServerStatus, Setup } from "../../contract/status.ts";
import { Badge, Name } from "../components.tsx";
import { useJson } from "../hooks.ts";
import { FactList, HealthCard } from "./health.tsx";

export function Servers({ setup }: { readonly setup: Setup }): VNode {
  return (
    <section class="stack" aria-label="MCP servers">
      <h2>MCP servers</h2>
      {setup.servers.length === 0 && (
        <p class="hint">
          None is configured. Add one under <code>mcpServers</code>.
        </p>
      )}
      {setup.servers.map((one) => <ServerCard key={one.label} server={one} setup={setup} />)}
    </section>
  );
}

function ServerCard({ server, setup }: { server: ServerSetup; setup: Setup }): VNode {
  const { label, transport, place, attached, optional, isolation } = server;
  const path = `console/check/server?label=${encodeURIComponent(label)}`;
  const { value, error } = useJson<ServerStatus>(path, "POST");
  const tools = value?.tools ?? [];
  const facts = [
    transport === "http" ? "HTTP" : transport,
    place,
    attached ? "attached to every request" : undefined,
    optional ? "optional" : undefined,
    isolation === "shared" ? "shared by all tenants" : `a connection for each ${isolation}`,
    ...setup.builtins.filter((one) => one.server === label).map(({ name }) => `serves ${name}`),
  ];
  return (
    <HealthCard name={label} facts={facts} health={value} error={error} isOptional={optional}>
      <FactList noun="tool">
        {tools.map(({ name, description, readOnly, needsApproval }) => (
          <li key={name}>
            <div class="row">
              <Name text={name} />
              {readOnly && <Badge>Read-only</Badge>}
              {needsApproval && <Badge tone="warn">Needs approval</Badge>}
            </div>
            <p class="hint">{description}</p>
          </li>
        ))}
      </FactList>
    </HealthCard>
  );
}
