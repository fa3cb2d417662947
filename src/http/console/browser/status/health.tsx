// The card that shows how a server's check went.
import type { ComponentChildren, VNode } from "preact";
import type { Finding, Health } from "../../contract/status.ts";
import { Badge, Collapsible, ErrorNotice, Notice } from "../components.tsx";
import { formatDuration, plural } from "../format.ts";

interface HealthCardProps {
  readonly name: string;
  readonly facts: ReadonlyArray<string | undefined>;
  /** Absent until the check has ended. */
  readonly health?: Health;
  /** Why the check could not be made. */
  readonly error?: Error;
  /** Whether requests go on while it is down. */
  readonly isOptional?: boolean;
  /** Shown even while it is down, which `children` are not. */
  readonly parts?: ComponentChildren;
  readonly children: ComponentChildren;
}

export function HealthCard(props: HealthCardProps): VNode {
  const { name, facts, health, error, isOptional, parts, children } = props;
  return (
    <article class="card stack tight" aria-label={name}>
      <header class="row">
        <strong>{name}</strong>
        {health
          ? <HealthBadge health={health} isOptional={isOptional} />
          : <Badge tone={error ? "plain" : "busy"}>{error ? "Not checked" : "Checking"}</Badge>}
        {health?.isUp && <span class="hint push">Answered in {formatDuration(health.millis)}</span>}
      </header>
      <p class="hint">{facts.filter(Boolean).join(" · ")}</p>
      <ErrorNotice error={error} />
      {health?.problems.map((problem, i) => <Problem key={i} {...problem} />)}
      {parts}
      {health?.isUp && children}
    </article>
  );
}

/** Its colour is that of the worst problem, as `sluice check` marks it. */
export function HealthBadge(
  { health, isOptional }: { health: Health; isOptional?: boolean },
): VNode {
  const { isUp, problems } = health;
  if (problems.length === 0) return <Badge tone="good">Up</Badge>;
  if (problems.some(({ status }) => status === "fail")) return <Badge tone="bad">Failing</Badge>;
  const ifDown = isOptional ? "Left out" : "Unavailable";
  return <Badge tone="warn">{isUp ? "Up, with a warning" : ifDown}</Badge>;
}

export function Problem({ status, message, advice }: Finding): VNode {
  return (
    <Notice tone={status === "fail" ? "bad" : "warn"}>
      <div class="problem">
        <p>{message}</p>
        {advice !== undefined && (
          <ul aria-label="What to do">
            {advice.split("\n").map((line) => <li key={line}>{line}</li>)}
          </ul>
        )}
      </div>
    </Notice>
  );
}

/** A list of tools or models starts expanded if it has at most this many. */
const MAX_EXPANDED_ITEMS = 6;

export function FactList(
  { noun, children: items }: { noun: string; children: Array<VNode> },
): VNode {
  return (
    <Collapsible title={plural(items.length, noun)} startsOpen={items.length <= MAX_EXPANDED_ITEMS}>
      {() => <ul class="facts">{items}</ul>}
    </Collapsible>
  );
}
