// The Responses view: the list of stored responses, beside the one that is selected.
import type { TargetedKeyboardEvent, VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { ResponseList } from "../../contract/responses.ts";
import { EmptyState, ErrorNotice, Loading, StatusBadge } from "../components.tsx";
import { formatTimestamp } from "../format.ts";
import { responseHref, useJson, usePolling } from "../hooks.ts";
import { isRunning } from "../output/response.ts";
import { Detail } from "./detail.tsx";

export function Inspector({ id }: { readonly id: string | undefined }): VNode {
  const [changes, setChanges] = useState(0);
  return (
    <div class={`inspector ${id === undefined ? "listing" : "reading"}`}>
      <ResponseSidebar selected={id} changes={changes} />
      <div class="detail">
        {id === undefined
          ? (
            <EmptyState title="Choose a response">
              <p>See its rounds, its context, and what the model saw of each tool result.</p>
            </EmptyState>
          )
          : <Detail key={id} id={id} onChange={() => setChanges(changes + 1)} />}
      </div>
    </div>
  );
}

const POLL_MILLIS = 2000;

interface ListProps {
  readonly selected: string | undefined;
  /** Counts the changes that the user has made to responses. */
  readonly changes: number;
}

const moveFocus = (event: TargetedKeyboardEvent<HTMLLIElement>) => {
  const { previousElementSibling, nextElementSibling } = event.currentTarget;
  const next = { ArrowUp: previousElementSibling, ArrowDown: nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("a")?.focus();
};

function ResponseSidebar({ selected, changes }: ListProps): VNode {
  const [cursors, setCursors] = useState<ReadonlyArray<ResponseList["next"]>>([]);
  const after = cursors.at(-1);
  const path = `console/responses${after === undefined ? "" : `?after=${after}`}`;
  const page = useJson<ResponseList>(path);
  const { responses, next } = page.value ?? {};
  usePolling(page, responses?.some(isRunning) ?? false, POLL_MILLIS);
  useEffect(() => {
    if (changes > 0) page.reload();
  }, [changes]);

  return (
    <nav class="list" aria-label="Stored responses">
      <header class="row">
        <h1>Responses</h1>
        <button type="button" class="quiet push" onClick={page.reload}>Refresh</button>
      </header>
      <ErrorNotice error={page.error} />
      <div key={path} class="entries">
        {!responses && !page.error && <Loading />}
        {responses?.length === 0 && (
          <EmptyState title="Nothing here">
            <p>
              Responses from any client appear here, unless they were made with{" "}
              <code>store: false</code>.
            </p>
          </EmptyState>
        )}
        <ol>
          {responses?.map(({ id, title, model, status, created_at, background }) => (
            <li key={id} onKeyDown={moveFocus}>
              <a href={responseHref(id)} aria-current={id === selected ? "page" : undefined}>
                <span class="clip">{title || "No text"}</span>
                {status !== "completed" && <StatusBadge status={status} />}
                <span class="hint clip">
                  {formatTimestamp(created_at * 1000)} · {model}
                  {background && " · background"}
                </span>
              </a>
            </li>
          ))}
        </ol>
      </div>
      {(after !== undefined || next !== undefined) && (
        <footer class="row">
          <button type="button" disabled={!after} onClick={() => setCursors(cursors.slice(0, -1))}>
            Newer
          </button>
          <span class="hint">Page {cursors.length + 1}</span>
          <button type="button" disabled={!next} onClick={() => setCursors([...cursors, next])}>
            Older
          </button>
        </footer>
      )}
    </nav>
  );
}
