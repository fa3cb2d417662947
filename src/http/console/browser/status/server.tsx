import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import type { ServerSetup, ServerStatus } from "../../contract.ts";
import { ClientContext } from "../client.ts";
import { Badge } from "../components.tsx";
import { plural } from "../format.ts";
import { useLoad } from "../hooks.ts";
import { Fold } from "../parts/fold.tsx";
import { FEW, HealthCard } from "./health_card.tsx";

interface Props {
  readonly server: ServerSetup;
  /** The built-in tools that are routed to it. */
  readonly serves: ReadonlyArray<string>;
}

export function ServerCard({ server, serves }: Props): VNode {
  const { label, transport, place, attached, isolation } = server;
  const client = useContext(ClientContext);
  const path = `console/check/server?label=${encodeURIComponent(label)}`;
  const { value, error } = useLoad(
    (signal) => client.json<ServerStatus>(path, { method: "POST", signal }),
    [path],
  );
  const tools = value?.tools ?? [];
  const facts = [
    transport === "http" ? "HTTP" : transport,
    place,
    attached ? "attached to every request" : undefined,
    isolation === "shared" ? "shared by all tenants" : `a connection for each ${isolation}`,
    ...serves.map((name) => `serves ${name}`),
  ];
  return (
    <HealthCard
      name={label}
      facts={facts}
      health={error ? { millis: 0, error: error.message } : value}
    >
      <Fold title={plural(tools.length, "tool")} startsOpen={tools.length <= FEW}>
        {() => (
          <ul class="facts">
            {tools.map(({ name, description, readOnly, needsApproval }) => (
              <li key={name}>
                <div class="row">
                  <code>{name}</code>
                  {readOnly && <Badge>Read-only</Badge>}
                  {needsApproval && <Badge tone="warn">Needs approval</Badge>}
                </div>
                <p class="hint">{description}</p>
              </li>
            ))}
          </ul>
        )}
      </Fold>
    </HealthCard>
  );
}
