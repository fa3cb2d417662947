// Small components that several views share.
import type { ComponentChildren, RenderableProps, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { abbreviate } from "../../../domain/text.ts";
import { moveFocusTo } from "./focus.ts";
import { formatJson, plural } from "./format.ts";

type Tone = "good" | "bad" | "warn" | "busy" | "plain";

type ToneProps = RenderableProps<{ tone?: Tone }>;

export function Badge({ tone = "plain", children }: ToneProps): VNode {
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

/** A tool's or a model's name, which on a narrow screen breaks between its words. */
export function Name({ text }: { readonly text: string }): VNode {
  const words = text.split(/(?<=[_./:])(?![_./:])|(?<=[a-z])(?=[A-Z])/);
  return <code>{words.flatMap((word, i) => i === 0 ? word : [<wbr key={i} />, word])}</code>;
}

export function Notice({ tone = "plain", children }: ToneProps): VNode {
  return <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>{children}</div>;
}

interface ErrorNoticeProps {
  readonly error: { readonly message: string } | undefined;
  readonly onRetry?: () => void;
}

export function ErrorNotice({ error, onRetry }: ErrorNoticeProps): VNode | null {
  if (error === undefined) return null;
  const retry = ({ currentTarget }: { currentTarget: HTMLElement }) => {
    moveFocusTo(currentTarget.closest(".notice")?.parentElement);
    onRetry?.();
  };
  return (
    <Notice tone="bad">
      <span>{error.message}</span>
      {onRetry && <button type="button" onClick={retry}>Try again</button>}
    </Notice>
  );
}

/** Stands in for a value that has not been loaded, with the error if that is why. */
export function Loading({ error, onRetry }: Partial<ErrorNoticeProps>): VNode {
  if (error) return <ErrorNotice error={error} onRetry={onRetry} />;
  return <p class="hint loading" role="status">Loading…</p>;
}

export function EmptyState({ title, children }: RenderableProps<{ title: string }>): VNode {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

const PATHS = {
  sluice: "M3 5h18M6.5 12h11M10 19h4",
  sun: "M16 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4" +
    "M17.6 17.6 19 19M5 19l1.4-1.4M17.6 6.4 19 5",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  attach: "M18 8v8a6 6 0 0 1-12 0V6a4 4 0 0 1 8 0v10a2 2 0 0 1-4 0V8",
  terminal: "M5 7l5 5-5 5M13 17h6",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  close: "M6 6l12 12M18 6 6 18",
  check: "M5 12.5l5 5L19 7",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  down: "M6 9l6 6 6-6",
  back: "M14 6l-6 6 6 6",
} as const;

export function Icon({ name }: { readonly name: keyof typeof PATHS }): VNode {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

export function Brand(): VNode {
  return (
    <span class="brand">
      <Icon name="sluice" />Sluice
    </span>
  );
}

interface CollapsibleProps {
  readonly title: ComponentChildren;
  readonly startsOpen?: boolean;
  readonly class?: string;
  /** Called only while it is open, since the content may be large. */
  readonly children: () => ComponentChildren;
}

export function Collapsible(
  { title, startsOpen = false, class: kind = "", children }: CollapsibleProps,
): VNode {
  const [open, setOpen] = useState(startsOpen);
  return (
    <details
      class={`fold ${kind}`}
      open={open}
      onToggle={({ currentTarget }) => setOpen(currentTarget.open)}
    >
      <summary>{title}</summary>
      {open && <div class="stack">{children()}</div>}
    </details>
  );
}

/** A browser takes seconds to lay out megabytes of text. */
const INITIAL_LENGTH = 65_536;

/** Shows untrusted text as it is. A long text is shown a part at a time. */
export function TextBlock({ text }: { readonly text: string }): VNode {
  const [shown, setShown] = useState(INITIAL_LENGTH);
  const block = useRef<HTMLPreElement>(null);
  const showMore = () => {
    if (shown * 2 >= text.length) moveFocusTo(block.current);
    setShown(shown * 2);
  };
  return (
    <>
      <pre ref={block} tabIndex={text.length > 300 ? 0 : undefined}>{abbreviate(text, shown)}</pre>
      {text.length > shown && (
        <button
          type="button"
          class="quiet"
          onClick={showMore}
        >
          Show more ({plural(text.length - shown, "character")} left)
        </button>
      )}
    </>
  );
}

export function CollapsedJson({ title, value }: { title: string; value: unknown }): VNode {
  return <Collapsible title={title}>{() => <TextBlock text={formatJson(value)} />}</Collapsible>;
}

const CONFIRM_MILLIS = 2000;

interface CopyButtonProps {
  readonly label: string;
  readonly icon?: keyof typeof PATHS;
  readonly text: () => string;
  readonly disabled?: boolean;
}

export function CopyButton({ label, icon = "terminal", text, disabled }: CopyButtonProps): VNode {
  const [state, setState] = useState<"idle" | "copied" | "refused">("idle");
  useEffect(() => {
    if (state !== "copied") return;
    const timer = setTimeout(() => setState("idle"), CONFIRM_MILLIS);
    return () => clearTimeout(timer);
  }, [state]);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text());
      setState("copied");
    } catch {
      setState("refused");
    }
  };
  return (
    <>
      <button type="button" class="quiet" disabled={disabled} onClick={() => void copy()}>
        <Icon name={state === "copied" ? "check" : icon} />
        <span aria-live="polite">{state === "copied" ? "Copied" : label}</span>
      </button>
      {state === "refused" && <ManualCopyDialog text={text()} onClose={() => setState("idle")} />}
    </>
  );
}

/** A page served over plain HTTP from another machine has no clipboard. */
function ManualCopyDialog({ text, onClose }: { text: string; onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} class="card stack" aria-label="Text to copy" onClose={onClose}>
      <label class="field">
        This page may not use the clipboard, so copy this yourself.
        <textarea
          readOnly
          rows={14}
          value={text}
          onFocus={({ currentTarget }) => currentTarget.select()}
        />
      </label>
      <button type="button" onClick={() => dialog.current?.close()}>Close</button>
    </dialog>
  );
}
