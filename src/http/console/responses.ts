// The console's list of responses, and what it shows of one.
import { HttpRouter } from "@effect/platform";
import { Array, Effect, Schema } from "effect";
import type { ListCursor } from "../../domain/conversation/history.ts";
import { listedItem } from "../../domain/responses/input.ts";
import { scopedRoom } from "../../pipeline/persist/read_room.ts";
import {
  loadResponse,
  noSuchResponse,
  retrieveResponse,
} from "../../pipeline/persist/stored_response.ts";
import { RecentResponses } from "../../services/store/recent_responses.ts";
import { Store } from "../../services/store/store.ts";
import { authenticate } from "../transport/auth.ts";
import { integerText, readQuery } from "../transport/request.ts";
import {
  type InputPage,
  type Inspection,
  MAX_SEARCH_LENGTH,
  type ResponseList,
  STATUS_FILTERS,
} from "./contract/responses.ts";
import { readMerged, searchResponses, type Sources } from "./search.ts";

/** A position in the list of responses, written as `TIME-ID`. */
const Cursor: Schema.Schema<ListCursor, string> = Schema.String.pipe(
  Schema.pattern(/^\d{1,15}-\w{1,128}$/, { description: "the 'next' of an earlier page" }),
  Schema.transform(Schema.Struct({ storedAt: Schema.Number, id: Schema.String }), {
    decode: (text) => ({ storedAt: parseInt(text), id: text.slice(text.indexOf("-") + 1) }),
    encode: ({ storedAt, id }) => `${storedAt}-${id}`,
  }),
);

const ListQuery = Schema.Struct({
  after: Schema.optional(Cursor),
  status: Schema.optional(Schema.Literal(...STATUS_FILTERS)),
  model: Schema.optional(Schema.String),
  q: Schema.optional(Schema.String.pipe(
    Schema.maxLength(MAX_SEARCH_LENGTH, {
      description: `a text of at most ${MAX_SEARCH_LENGTH} characters`,
    }),
  )),
});

/** Where the caller's responses are. */
const callerSources = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const store = (yield* Store).forTenant(tenant);
  return { store, recent: (yield* RecentResponses).forTenant(tenant) } satisfies Sources;
});

const idInPath = Effect.map(HttpRouter.params, ({ id = "" }) => id);

export const listResponses = Effect.gen(function* () {
  const sources = yield* callerSources;
  const { after, ...filter } = yield* readQuery(ListQuery);
  const { responses, last } = yield* searchResponses(sources, filter, after);
  return {
    responses,
    next: last && Schema.encodeSync(Cursor)(last),
    searchedTo: last === responses.at(-1) ? undefined : last?.storedAt,
    keepsUnstored: sources.recent !== undefined,
  } satisfies ResponseList;
});

const RESPONSES_FOR_MODELS = 1000;

/** The models of the latest responses, for the filter to offer. */
export const listModels = callerSources.pipe(
  Effect.flatMap((sources) => readMerged(sources, RESPONSES_FOR_MODELS)),
  Effect.map((responses) => [...new Set(responses.map(({ model }) => model))]),
);

export const inspectResponse = Effect.gen(function* () {
  const { store, recent } = yield* callerSources;
  const id = yield* idInPath;
  const makeRoom = yield* scopedRoom;
  const kept = recent?.get(id);
  if (kept) {
    yield* makeRoom(kept.size);
    const { title, api } = kept.listed;
    return { ...kept.readDetails(), title, api, unstored: true } satisfies Inspection;
  }
  const stored = yield* loadResponse(store, id, makeRoom);
  if (stored === undefined) return yield* noSuchResponse(id);
  const { abandoned, ...inspection } = stored;
  const response = abandoned ? yield* retrieveResponse(store, id, makeRoom) : inspection.response;
  return { ...inspection, response } satisfies Inspection;
});

const INPUT_PAGE_SIZE = 20;

/** These items need not have ids, so a page is asked for by the place of the item after it. */
const InputQuery = Schema.Struct({ after: Schema.optional(integerText(0, 2 ** 31)) });

/** A page of the input of a response that is only in memory, newest first. */
export const listUnstoredInput = Effect.gen(function* () {
  const { store, recent } = yield* callerSources;
  const id = yield* idInPath;
  const { after } = yield* readQuery(InputQuery);
  const kept = recent?.get(id);
  if (kept === undefined) return yield* noSuchResponse(id);
  const makeRoom = yield* scopedRoom;
  yield* makeRoom(kept.size);
  const { items, omitted } = kept.readInput();
  const page = items.slice(0, after).slice(-INPUT_PAGE_SIZE);
  const start = Math.min(after ?? Infinity, items.length) - page.length;

  // What it inherited from the store was kept as outlines.
  const outlined = page.flatMap(({ stored }) => stored ?? []);
  yield* makeRoom(outlined.reduce((sum, { itemSize }) => sum + itemSize, kept.size));
  const whole = store.loadItems && Array.isNonEmptyArray(outlined)
    ? yield* store.loadItems(outlined.map(({ key }) => key), "whole")
    : undefined;
  const data = page.toReversed().map(({ item, stored }) =>
    listedItem({ ...whole?.get(stored?.key ?? "")?.item ?? item, id: item.id })
  );
  return { data, last_id: String(start), has_more: start > 0, omitted } satisfies InputPage;
});

/** Unlike the API's route, this one also deletes a response that is only in memory. */
export const deleteResponse = Effect.gen(function* () {
  const { store, recent } = yield* callerSources;
  const id = yield* idInPath;
  const deleted = recent?.remove(id) === true || (yield* store.responses.remove(id));
  return deleted ? { id, deleted } : yield* noSuchResponse(id);
});
