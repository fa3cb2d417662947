// The Status view, which checks each upstream and MCP server.
import type { ComponentChildren, VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import type { ServerSetup, ServerStatus, Setup, UpstreamStatus } from "../contract.ts";
import { ClientContext } from "./client.ts";
import { Badge, Collapsible, ErrorNotice, Loading, Notice } from "./components.tsx";
import { formatDuration, plural } from "./format.ts";
import { useLoad } from "./hooks.ts";

/** A list of tools or models starts expanded if it has at most this many. */
const MAX_EXPANDED_ITEMS = 6;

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

const API_NAMES = { chat: "Chat Completions API", responses: "Responses API" };

function Upstreams(): VNode {
  const client = useContext(ClientContext);
  const { value, error } = useLoad(
    (signal) =>
      client.json<ReadonlyArray<UpstreamStatus>>("console/check/upstreams", {
        method: "POST",
        signal,
      }),
    [],
  );
  if (value === undefined) return error ? <ErrorNotice error={error} /> : <Loading />;
  return (
    <>
      {value.length === 0 && (
        <p class="hint">
          None is configured. Start Sluice with <code>--upstream URL</code>.
        </p>
      )}
      {value.map(({ name, api, place, models, ...health }) => (
        <HealthCard key={name} name={name} facts={[api && API_NAMES[api], place]} health={health}>
          <Collapsible
            title={plural(models.length, "model")}
            startsOpen={models.length <= MAX_EXPANDED_ITEMS}
          >
            {() => (
              <ul class="facts">
                {models.map(({ id, window }) => (
                  <li key={id} class="row">
                    <code>{id}</code>
                    {window && <span class="hint push">A window of {plural(window, "token")}</span>}
                  </li>
                ))}
              </ul>
            )}
          </Collapsible>
        </HealthCard>
      ))}
    </>
  );
}

interface ServerCardProps {
  readonly server: ServerSetup;
  /** The built-in tools that are routed to it. */
  readonly serves: ReadonlyArray<string>;
}

function ServerCard({ server, serves }: ServerCardProps): VNode {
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
      <Collapsible
        title={plural(tools.length, "tool")}
        startsOpen={tools.length <= MAX_EXPANDED_ITEMS}
      >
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
      </Collapsible>
    </HealthCard>
  );
}

interface HealthCardProps {
  readonly name: string;
  readonly facts: ReadonlyArray<string | undefined>;
  /** Absent until the check has ended. */
  readonly health?: { readonly millis: number; readonly error?: string };
  readonly children: ComponentChildren;
}

function HealthCard({ name, facts, health, children }: HealthCardProps): VNode {
  const isUp = health !== undefined && health.error === undefined;
  return (
    <article class="card stack tight" aria-label={name}>
      <header class="row">
        <strong>{name}</strong>
        {health
          ? <Badge tone={isUp ? "good" : "bad"}>{isUp ? "Up" : "Failing"}</Badge>
          : <Badge tone="busy">Checking</Badge>}
        {isUp && <span class="hint push">Answered in {formatDuration(health.millis)}</span>}
      </header>
      <p class="hint">{facts.filter(Boolean).join(" · ")}</p>
      {health?.error !== undefined && <Notice tone="bad">{health.error}</Notice>}
      {isUp && children}
    </article>
  );
}
