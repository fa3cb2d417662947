// The Status view, which checks each upstream and MCP server.
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type {
  ReplicaStatus,
  ServerSetup,
  ServerStatus,
  Setup,
  UpstreamStatus,
} from "../contract/status.ts";
import { Badge, Collapsible, Loading, Notice } from "./components.tsx";
import { formatDuration, plural } from "./format.ts";
import { useJson } from "./hooks.ts";

/** A list of tools or models starts expanded if it has at most this many. */
const MAX_EXPANDED_ITEMS = 6;

export function Status({ setup }: { setup: Setup }): VNode {
  const { version, servers } = setup;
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
          {servers.map((server) => <ServerCard key={server.label} server={server} setup={setup} />)}
        </section>
      </div>
    </div>
  );
}

const API_NAMES = { chat: "Chat Completions API", responses: "Responses API" };

function Upstreams(): VNode {
  const { value, error } = useJson<Array<UpstreamStatus>>("console/check/upstreams", "POST");
  if (value === undefined) return <Loading error={error} />;
  return (
    <>
      {value.length === 0 && (
        <p class="hint">
          None is configured. Start Sluice with <code>--upstream URL</code>.
        </p>
      )}
      {value.map((upstream) => (
        <UpstreamCard
          key={upstream.name}
          upstream={upstream}
          all={value}
        />
      ))}
    </>
  );
}

interface UpstreamCardProps {
  readonly upstream: UpstreamStatus;
  readonly all: ReadonlyArray<UpstreamStatus>;
}

function UpstreamCard({ upstream, all }: UpstreamCardProps): VNode {
  const { name, api, place, models, replicas, fallback } = upstream;
  const sources = all.filter((other) => other.fallback?.upstream === name).map(({ name }) => name);
  const facts = [
    api && API_NAMES[api],
    place,
    replicas &&
    `${replicas.filter(({ isUp }) => isUp).length} of ${plural(replicas.length, "replica")} up`,
    fallback &&
    `falls back to ${fallback.model ? `${fallback.model} on ` : ""}${fallback.upstream}`,
    sources.length > 0 ? `the fallback of ${sources.join(", ")}` : undefined,
  ];
  const parts = replicas && (
    <ul class="facts" aria-label="Replicas">
      {replicas.map((replica, index) => <ReplicaRow key={index} replica={replica} index={index} />)}
    </ul>
  );
  return (
    <HealthCard name={name} facts={facts} health={upstream} parts={parts}>
      {(models.length > 0 || sources.length === 0) && (
        <FactList noun="model">
          {models.map(({ id, window }) => (
            <li key={id} class="row">
              <code>{id}</code>
              {window && <span class="hint push">A window of {plural(window, "token")}</span>}
            </li>
          ))}
        </FactList>
      )}
    </HealthCard>
  );
}

function ReplicaRow({ replica, index }: { replica: ReplicaStatus; index: number }): VNode {
  const { place, millis, isUp, error, isSetAside } = replica;
  return (
    <li>
      <div class="row">
        <code>{place ?? `Replica ${index + 1}`}</code>
        <Badge tone={isUp ? "good" : "bad"}>{isUp ? "Up" : "Failing"}</Badge>
        {isSetAside && <Badge tone="warn">Set aside</Badge>}
        {isUp && <span class="hint push">{formatDuration(millis)}</span>}
      </div>
      {error !== undefined && <p class="hint">{error}</p>}
    </li>
  );
}

function ServerCard({ server, setup }: { server: ServerSetup; setup: Setup }): VNode {
  const { label, transport, place, attached, optional, isolation } = server;
  const path = `console/check/server?label=${encodeURIComponent(label)}`;
  const { value, error } = useJson<ServerStatus>(path, "POST");
  const health = error ? { millis: 0, error: error.message } : value;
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
    <HealthCard name={label} facts={facts} health={health} isOptional={optional}>
      <FactList noun="tool">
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
      </FactList>
    </HealthCard>
  );
}

function FactList({ noun, children: items }: { noun: string; children: Array<VNode> }): VNode {
  return (
    <Collapsible title={plural(items.length, noun)} startsOpen={items.length <= MAX_EXPANDED_ITEMS}>
      {() => <ul class="facts">{items}</ul>}
    </Collapsible>
  );
}

interface HealthCardProps {
  readonly name: string;
  readonly facts: ReadonlyArray<string | undefined>;
  /** Absent until the check has ended. */
  readonly health?: { readonly millis: number; readonly error?: string };
  /** Whether requests go on while it is down. */
  readonly isOptional?: boolean;
  /** Shown even while it is down, which `children` are not. */
  readonly parts?: ComponentChildren;
  readonly children: ComponentChildren;
}

function HealthCard({ name, facts, health, isOptional, parts, children }: HealthCardProps): VNode {
  const isUp = health !== undefined && health.error === undefined;
  const [tone, word] = isOptional ? ["warn", "Left out"] as const : ["bad", "Failing"] as const;
  return (
    <article class="card stack tight" aria-label={name}>
      <header class="row">
        <strong>{name}</strong>
        {health
          ? <Badge tone={isUp ? "good" : tone}>{isUp ? "Up" : word}</Badge>
          : <Badge tone="busy">Checking</Badge>}
        {isUp && <span class="hint push">Answered in {formatDuration(health.millis)}</span>}
      </header>
      <p class="hint">{facts.filter(Boolean).join(" · ")}</p>
      {health?.error !== undefined && <Notice tone={tone}>{health.error}</Notice>}
      {parts}
      {isUp && children}
    </article>
  );
}
