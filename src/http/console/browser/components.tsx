import type { ComponentChildren, VNode } from "preact";

type Tone = "good" | "bad" | "warn" | "busy" | "plain";

interface Toned {
  readonly tone?: Tone;
  readonly children: ComponentChildren;
}

export function Badge({ tone = "plain", children }: Toned): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

const STATUSES = new Map<string, readonly [Tone, string]>([
  ["completed", ["good", "Completed"]],
  ["failed", ["bad", "Failed"]],
  ["incomplete", ["warn", "Incomplete"]],
  ["cancelled", ["plain", "Cancelled"]],
  ["queued", ["busy", "Queued"]],
]);

/** The status of a response or an item. Built-in tools have many words for "running". */
export function StatusBadge({ status }: { readonly status: string }): VNode {
  const [tone, label] = STATUSES.get(status) ?? ["busy", "Running"];
  return <Badge tone={tone}>{label}</Badge>;
}

export function Notice({ tone = "plain", children }: Toned): VNode {
  return <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>{children}</div>;
}

interface FailureProps {
  readonly error: { readonly message: string } | undefined;
  readonly onRetry?: () => void;
}

export function Failure({ error, onRetry }: FailureProps): VNode | null {
  if (error === undefined) return null;
  return (
    <Notice tone="bad">
      <span>{error.message}</span>
      {onRetry && <button type="button" onClick={onRetry}>Try again</button>}
    </Notice>
  );
}

export function Loading(): VNode {
  return <p class="hint loading" role="status">Loading…</p>;
}

interface EmptyProps {
  readonly title: string;
  readonly children: ComponentChildren;
}

export function Empty({ title, children }: EmptyProps): VNode {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}
