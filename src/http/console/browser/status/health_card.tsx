import type { ComponentChildren, VNode } from "preact";
import { Badge, Notice } from "../components.tsx";
import { formatDuration } from "../format.ts";

interface Props {
  readonly name: string;
  readonly facts: ReadonlyArray<string | undefined>;
  /** Absent until the check has ended. */
  readonly health?: { readonly millis: number; readonly error?: string };
  readonly children: ComponentChildren;
}

export function HealthCard({ name, facts, health, children }: Props): VNode {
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

/** Lists this short start unfolded. */
export const FEW = 6;
