// Where the user is in the Responses view. All of it is in the URL, so that it survives a reload,
// the Back button and a shared link.
import { type ListFilter, STATUS_FILTERS } from "../../contract/responses.ts";

export interface Place {
  /** The response that is selected. */
  readonly id?: string;
  readonly filter: ListFilter;
  /** The cursor of each page after the first, up to the one that is shown. */
  readonly cursors: ReadonlyArray<string>;
}

export const toStatusFilter = (text: string | null): ListFilter["status"] =>
  STATUS_FILTERS.find((status) => status === text);

export const parsePlace = (id: string | undefined, query = ""): Place => {
  const params = new URLSearchParams(query);
  const filter = {
    status: toStatusFilter(params.get("status")),
    model: params.get("model") || undefined,
    q: params.get("q") || undefined,
  };
  return { id, filter, cursors: params.getAll("after") };
};

const queryOf = ({ status, model, q }: ListFilter, cursors: ReadonlyArray<string>): string => {
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries({ status, model, q })) {
    if (value) params.set(name, value);
  }
  for (const cursor of cursors) params.append("after", cursor);
  return params.size === 0 ? "" : `?${params.toString()}`;
};

export const hrefOf = ({ id, filter, cursors }: Place): string =>
  `#/responses${id === undefined ? "" : `/${id}`}${queryOf(filter, cursors)}`;

/** The route that gives the page of the list. */
export const listPath = ({ filter, cursors }: Place): string =>
  `console/responses${queryOf(filter, cursors.slice(-1))}`;

export const isFiltered = ({ filter }: Place): boolean => Object.values(filter).some(Boolean);
