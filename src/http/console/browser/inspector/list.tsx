// The list of responses, a page at a time.
import type { TargetedKeyboardEvent, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { ListEntry, ResponseList } from "../../contract/responses.ts";
import { EmptyState, ErrorNotice, Loading, StatusBadge } from "../components.tsx";
import { restoreFocus } from "../focus.ts";
import { formatTimestamp } from "../format.ts";
import { useJson, usePolling } from "../hooks.ts";
import { isRunning } from "../output/response.ts";
import { Filters } from "./filters.tsx";
import { Marks } from "./marks.tsx";
import { hrefOf, isFiltered, listPath, type Place } from "./place.ts";

const POLL_MILLIS = 2000;

interface ListProps {
  readonly place: Place;
  /** Counts the changes that the user has made to responses. */
  readonly changes: number;
}

export function ResponseSidebar({ place, changes }: ListProps): VNode {
  const path = listPath(place);
  const page = useJson<ResponseList>(path);
  const models = useJson<ReadonlyArray<string>>("console/response_models");
  const { responses, next, searchedTo } = page.value ?? {};
  usePolling(page, responses?.some(isRunning) ?? false, POLL_MILLIS);
  useEffect(() => {
    if (changes > 0) page.reload();
  }, [changes]);
  const nav = useListFocus(place, page.loading ? undefined : responses ?? []);

  const refresh = () => {
    page.reload();
    models.reload();
  };
  // Tab leads from the selected response to its details. The arrow keys reach the others.
  const tabStop = responses?.find(({ id }) => id === place.id);
  const { cursors } = place;
  const turnTo = (to: Place["cursors"]) => location.assign(hrefOf({ ...place, cursors: to }));

  return (
    <nav ref={nav} class="list" aria-label="Responses">
      <header class="row">
        <h1 tabIndex={-1}>Responses</h1>
        <button type="button" class="quiet push" onClick={refresh}>Refresh</button>
      </header>
      <Filters
        place={place}
        models={[...models.value ?? [], ...responses?.map(({ model }) => model) ?? []]}
      />
      <ErrorNotice error={page.error} />
      <div key={path} class="entries">
        {!responses && !page.error && <Loading />}
        {page.value?.responses.length === 0 && <NoResponses place={place} list={page.value} />}
        <ol>
          {responses?.map((entry) => (
            <Entry
              key={entry.id}
              entry={entry}
              place={place}
              isTabStop={(tabStop ?? entry) === entry}
            />
          ))}
        </ol>
        {searchedTo !== undefined && (
          <p class="hint">
            The search went back to {formatTimestamp(searchedTo)}. Click Older to go on.
          </p>
        )}
      </div>
      {(cursors.length > 0 || next !== undefined) && (
        <footer class="row">
          <button
            type="button"
            disabled={cursors.length === 0}
            onClick={() => turnTo(cursors.slice(0, -1))}
          >
            Newer
          </button>
          <span class="hint">Page {cursors.length + 1}</span>
          <button type="button" disabled={!next} onClick={() => next && turnTo([...cursors, next])}>
            Older
          </button>
        </footer>
      )}
    </nav>
  );
}

/**
 * Puts a lost focus back in the list once that has loaded: on the response that the user has left,
 * on its neighbour if it was deleted, and on the first of a new page.
 */
const useListFocus = (place: Place, responses: ResponseList["responses"] | undefined) => {
  const nav = useRef<HTMLElement>(null);
  const href = hrefOf(place);
  const path = listPath(place);
  const last = useRef({ href, path, id: place.id, index: 0 });
  useEffect(() => {
    if (responses === undefined) return;
    const before = last.current;
    const found = responses.findIndex(({ id }) => id === (place.id ?? before.id));
    const index = found === -1 ? (path === before.path ? before.index : 0) : found;
    last.current = { href, path, id: place.id, index };
    // A response that has just been selected takes the focus itself.
    if (href === before.href || (place.id !== undefined && place.id !== before.id)) return;
    const links = [...nav.current?.querySelectorAll<HTMLElement>("li a") ?? []];
    restoreFocus(links[index] ?? links.at(-1) ?? nav.current?.querySelector("h1"));
  }, [href, responses]);
  return nav;
};

const moveFocus = (event: TargetedKeyboardEvent<HTMLLIElement>) => {
  const { previousElementSibling, nextElementSibling } = event.currentTarget;
  const next = { ArrowUp: previousElementSibling, ArrowDown: nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("a")?.focus();
};

interface EntryProps {
  readonly entry: ListEntry;
  readonly place: Place;
  readonly isTabStop: boolean;
}

function Entry({ entry, place, isTabStop }: EntryProps): VNode {
  const { id, title, model, status, created_at } = entry;
  return (
    <li onKeyDown={moveFocus}>
      <a
        href={hrefOf({ ...place, id })}
        tabIndex={isTabStop ? 0 : -1}
        aria-current={id === place.id ? "page" : undefined}
      >
        <span class="clip">{title || "No text"}</span>
        {status !== "completed" && <StatusBadge status={status} />}
        <span class="hint clip">{formatTimestamp(created_at * 1000)} · {model}</span>
        <span class="row marks">
          <Marks {...entry} />
        </span>
      </a>
    </li>
  );
}

function NoResponses({ place, list }: { place: Place; list: ResponseList }): VNode {
  const filtered = isFiltered(place);
  return (
    <EmptyState title={filtered ? "No response matches" : "Nothing here"}>
      {filtered && (
        <a class="button" href={hrefOf({ id: place.id, filter: {}, cursors: [] })}>
          Clear the filters
        </a>
      )}
      {list.keepsUnstored ? !filtered && <p>Responses from any client appear here.</p> : (
        <>
          <p>
            Only stored responses are listed. To see those of Codex, Claude Code and Chat clients
            too, add this to the config and restart Sluice:
          </p>
          <pre>{"console:\n  recentResponses: 200"}</pre>
        </>
      )}
    </EmptyState>
  );
}
