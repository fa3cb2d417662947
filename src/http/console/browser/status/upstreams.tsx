import type { VNode } from "preact";
import type { ReplicaStatus, UpstreamStatus } from "../../contract/status.ts";
import { Badge, Loading, Name } from "../components.tsx";
import { formatDuration, plural } from "../format.ts";
import { useJson } from "../hooks.ts";
import { FactList, HealthBadge, HealthCard, Problem } from "./health.tsx";

const API_NAMES = { chat: "Chat Completions API", responses: "Responses API" };

export function Upstreams(): VNode {
  const { value, error } = useJson<Array<UpstreamStatus>>("console/check/upstreams", "POST");
  return (
    <section class="stack" aria-label="Upstreams">
      <h2>Upstreams</h2>
      {value === undefined && <Loading error={error} />}
      {value?.length === 0 && (
        <p class="hint">
          None is configured. Start Sluice with <code>--upstream URL</code>.
        </p>
      )}
      {value?.map((one) => <UpstreamCard key={one.name} upstream={one} all={value} />)}
    </section>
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
      {models.length > 0 && (
        <FactList noun="model">
          {models.map(({ id, window }) => (
            <li key={id} class="row">
              <Name text={id} />
              {window && <span class="hint push">A window of {plural(window, "token")}</span>}
            </li>
          ))}
        </FactList>
      )}
    </HealthCard>
  );
}

function ReplicaRow({ replica, index }: { replica: ReplicaStatus; index: number }): VNode {
  const { place, millis, isUp, problems, isSetAside } = replica;
  return (
    <li class="stack tight">
      <div class="row">
        <span>Replica {index}</span>
        {place && <code>{place}</code>}
        <HealthBadge health={replica} />
        {isSetAside && <Badge tone="warn">Set aside</Badge>}
        {isUp && <span class="hint push">{formatDuration(millis)}</span>}
      </div>
      {problems.map((problem, i) => <Problem key={i} {...problem} />)}
    </li>
  );
}
