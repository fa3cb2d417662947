import { Effect, Schema } from "effect";
import type { ListCursor } from "../../domain/conversation/history.ts";
import type { RequestError, StoreError } from "../../domain/errors.ts";
import { noSuchResponse, retrieveResponse } from "../../pipeline/persist/stored_response.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import type { Inspection, ResponseList } from "./contract.ts";

const PAGE_SIZE = 30;

/** A place in the list, written as `TIME-ID`. */
export const Cursor: Schema.Schema<ListCursor, string> = Schema.String.pipe(
  Schema.pattern(/^\d{1,15}-\w{1,128}$/, { description: "the 'next' of an earlier page" }),
  Schema.transform(Schema.Struct({ storedAt: Schema.Number, id: Schema.String }), {
    decode: (text) => ({ storedAt: parseInt(text), id: text.slice(text.indexOf("-") + 1) }),
    encode: ({ storedAt, id }) => `${storedAt}-${id}`,
  }),
);

export const listPage = (
  store: TenantStore,
  after: ListCursor | undefined,
): Effect.Effect<ResponseList, StoreError> =>
  Effect.map(store.responses.list(PAGE_SIZE + 1, after), (found) => {
    const last = found.length > PAGE_SIZE ? found[PAGE_SIZE - 1] : undefined;
    return { responses: found.slice(0, PAGE_SIZE), next: last && Schema.encodeSync(Cursor)(last) };
  });

export const inspect = (
  store: TenantStore,
  id: string,
): Effect.Effect<Inspection, RequestError | StoreError> =>
  Effect.gen(function* () {
    const stored = yield* store.responses.get(id);
    if (stored === undefined) return yield* noSuchResponse(id);
    const { abandoned, ...inspection } = stored;
    return abandoned ? { ...inspection, response: yield* retrieveResponse(store, id) } : inspection;
  });
