import type { TargetedKeyboardEvent, VNode } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import type { ResponseList } from "../../contract.ts";
import { ClientContext } from "../client.ts";
import { Empty, Failure, Loading, StatusBadge } from "../components.tsx";
import { formatMoment } from "../format.ts";
import { useLoad, usePolling } from "../hooks.ts";
import { responseLink } from "../lib/use_route.ts";
import { isRunning } from "../output/response.ts";

const POLL_MILLIS = 2000;

interface Props {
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

export function ResponseListView({ selected, changes }: Props): VNode {
  const client = useContext(ClientContext);
  const [cursors, setCursors] = useState<ReadonlyArray<string>>([]);
  const after = cursors.at(-1);
  const path = `console/responses${after === undefined ? "" : `?after=${after}`}`;
  const page = useLoad((signal) => client.json<ResponseList>(path, { signal }), [path]);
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
      <Failure error={page.error} />
      <div key={path} class="entries">
        {!responses && !page.error && <Loading />}
        {responses?.length === 0 && (
          <Empty title="Nothing here">
            <p>
              Responses from any client appear here, unless they were made with{" "}
              <code>store: false</code>.
            </p>
          </Empty>
        )}
        <ol>
          {responses?.map(({ id, title, model, status, created_at, background }) => (
            <li key={id} onKeyDown={moveFocus}>
              <a href={responseLink(id)} aria-current={id === selected ? "page" : undefined}>
                <span class="clip">{title || "No text"}</span>
                {status !== "completed" && <StatusBadge status={status} />}
                <span class="hint clip">
                  {formatMoment(created_at * 1000)} · {model}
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
          <button
            type="button"
            disabled={!next}
            onClick={() => setCursors([...cursors, next ?? ""])}
          >
            Older
          </button>
        </footer>
      )}
    </nav>
  );
}
