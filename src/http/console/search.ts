// Lists and searches a tenant's responses, whether they are in the store or only in memory. The
// matching is done here, so it is the same for every database and for an embedder's own store.
import { Effect, Order } from "effect";
import type { ListCursor, ListedResponse } from "../../domain/conversation/history.ts";
import type { StoreError } from "../../domain/errors.ts";
import { yieldToEventLoop } from "../../services/fibers.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import type { TenantResponses } from "../../services/store/recent_responses.ts";
import type { ListEntry, ListFilter } from "./contract/responses.ts";

export interface Sources {
  readonly store: TenantStore;
  readonly recent: TenantResponses | undefined;
}

const PAGE_SIZE = 30;
const BATCH_SIZE = 500;

/** One request reads no more responses than this. The next can go on where it stopped. */
const MAX_SEARCHED = 20_000;

/** A database may sort ids in another way, but only among responses of the same millisecond. */
const byAge = Order.struct({ storedAt: Order.number, id: Order.string });

/** The next `limit` responses after a position, newest first. */
export const readMerged = Effect.fnUntraced(function* (
  { store, recent }: Sources,
  limit: number,
  after?: ListCursor,
): Effect.fn.Return<ReadonlyArray<ListEntry>, StoreError> {
  const stored = yield* store.responses.list(limit, after);
  const unstored = (recent?.list() ?? [])
    .filter((listed) => after === undefined || byAge(listed, after) < 0)
    .map((listed) => ({ ...listed, unstored: true }));
  if (unstored.length === 0) return stored;
  return [...stored, ...unstored].sort(Order.reverse(byAge)).slice(0, limit);
});

interface Found {
  readonly responses: ReadonlyArray<ListEntry>;
  /** The last response that was read, if older ones may match too. */
  readonly last?: ListedResponse;
}

export const searchResponses = Effect.fnUntraced(function* (
  sources: Sources,
  filter: ListFilter,
  from: ListCursor | undefined,
): Effect.fn.Return<Found, StoreError> {
  const matches = matcherOf(filter);
  const named = from ? undefined : yield* findById(sources, filter.q ?? "");
  if (named) return { responses: [named].filter(matches) };

  const responses: Array<ListEntry> = [];
  let last: ListedResponse | undefined;
  // The first batch is all that a list with no filter needs.
  for (let read = 0, limit = PAGE_SIZE + 1; read < MAX_SEARCHED; limit = BATCH_SIZE) {
    const batch: ReadonlyArray<ListEntry> = yield* readMerged(sources, limit, last ?? from);
    responses.push(...batch.filter(matches));
    if (responses.length > PAGE_SIZE) {
      return { responses: responses.slice(0, PAGE_SIZE), last: responses[PAGE_SIZE - 1] };
    }
    if (batch.length < limit) return { responses };
    last = batch.at(-1);
    read += limit;
    // SQLite's queries are synchronous, so a long search would otherwise block all other I/O.
    yield* yieldToEventLoop;
  }
  return { responses, last };
});

/** Going through upper case makes `ß` equal to `ss`. Only a sigma's case depends on its place. */
const foldCase = (text: string) =>
  text.normalize("NFKC").toUpperCase().toLowerCase().replaceAll("ς", "σ");

/** Chat and Messages clients are given a response's id with another prefix. */
const asResponseId = (text: string) => foldCase(text.trim()).replace(/^(chatcmpl-|msg_)/, "resp_");

/** Fewer characters than this are in most ids by chance, and would bury the titles that match. */
const MIN_ID_PART = 6;

const matcherOf = ({ status, model, q = "" }: ListFilter) => {
  const [words, idPart] = [foldCase(q).split(/\s+/).filter(Boolean), asResponseId(q)];
  const hasText = ({ id, title }: ListedResponse) => {
    const folded = foldCase(title);
    return words.every((word) => folded.includes(word)) ||
      (idPart.length >= MIN_ID_PART && id.includes(idPart));
  };
  return (listed: ListedResponse): boolean =>
    (status === undefined || status === listed.status.replace(/queued|in_progress/, "running")) &&
    (model === undefined || model === listed.model) &&
    (words.length === 0 || hasText(listed));
};

/** A whole id is looked up, so its response is found however old it is. */
const findById = Effect.fnUntraced(function* (
  { store, recent }: Sources,
  text: string,
): Effect.fn.Return<ListEntry | undefined, StoreError> {
  const id = asResponseId(text);
  const kept = recent?.get(id);
  if (kept) return { ...kept.listed, unstored: true };
  const stored = /^resp_\w+$/.test(id) ? yield* store.responses.get(id, "output") : undefined;
  if (stored === undefined) return undefined;
  const { title, api, abandoned, response: { created_at, model, background } } = stored;
  const status = abandoned ? "failed" : stored.response.status;
  return { id, storedAt: created_at * 1000, title, api, created_at, model, status, background };
});
