// The search box and the filters above the list of responses.
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type ListFilter, MAX_SEARCH_LENGTH, STATUS_FILTERS } from "../../contract/responses.ts";
import { hrefOf, type Place, toStatusFilter } from "./place.ts";

const TYPING_PAUSE_MILLIS = 250;

interface FiltersProps {
  readonly place: Place;
  readonly models: ReadonlyArray<string>;
}

export function Filters({ place, models }: FiltersProps): VNode {
  const { status = "", model = "", q = "" } = place.filter;
  const [typed, setTyped] = useState(q);
  /** The last search that this box has put in the URL. Any other came from Back or from a link. */
  const searched = useRef(q);

  const hrefWith = (change: ListFilter) => {
    searched.current = typed;
    return hrefOf({ ...place, filter: { ...place.filter, q: typed, ...change }, cursors: [] });
  };
  // A search is one step in the browser's history, however many pauses its typing had.
  const search = () => location[q !== "" && typed !== "" ? "replace" : "assign"](hrefWith({}));

  useEffect(() => {
    if (q !== searched.current) setTyped(searched.current = q);
  }, [q]);
  useEffect(() => {
    if (typed === searched.current) return;
    const timer = setTimeout(search, TYPING_PAUSE_MILLIS);
    return () => clearTimeout(timer);
  }, [typed, hrefOf(place)]);

  return (
    <div class="filters" role="search">
      <input
        type="search"
        aria-label="Search by title or id"
        placeholder="Search by title or id"
        maxLength={MAX_SEARCH_LENGTH}
        value={typed}
        onInput={({ currentTarget }) => setTyped(currentTarget.value)}
      />
      <select
        aria-label="Filter by status"
        value={status}
        onChange={({ currentTarget }) =>
          location.assign(hrefWith({ status: toStatusFilter(currentTarget.value) }))}
      >
        <option value="">Any status</option>
        {STATUS_FILTERS.map((name) => (
          <option key={name} value={name}>{name.charAt(0).toUpperCase() + name.slice(1)}</option>
        ))}
      </select>
      <select
        aria-label="Filter by model"
        value={model}
        onChange={({ currentTarget }) => location.assign(hrefWith({ model: currentTarget.value }))}
      >
        <option value="">Any model</option>
        {[...new Set([model, ...models])].filter(Boolean).sort().map((name) => (
          <option key={name} value={name}>{name}</option>
        ))}
      </select>
    </div>
  );
}
