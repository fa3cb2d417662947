import { Effect, Predicate } from "effect";
import { notFound, type RequestError, type StoreError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject, WireError } from "../../domain/responses/response.ts";
import { quote } from "../../domain/text.ts";
import type { TenantStore } from "../../services/store/tenant_store.ts";
import { closeAbandonedItems } from "./salvage.ts";

const ABANDONED: WireError = {
  type: "server_error",
  code: "response_abandoned",
  param: null,
  message: "The process that was running this response stopped. Its tools are not run again.",
};

export const noSuchResponse = (id: string): RequestError =>
  notFound(`Response with id ${quote(id)} not found.`);

/** A stored response. One whose process has died is marked as failed by whoever first reads it. */
export const findResponse = Effect.fnUntraced(function* (
  store: TenantStore,
  id: string,
): Effect.fn.Return<ResponseObject | undefined, StoreError> {
  const stored = yield* store.responses.get(id);
  if (!stored?.abandoned) return stored?.response;
  const { output } = closeAbandonedItems(yield* allEvents(store, id));
  yield* store.responses.finish({
    response: { ...stored.response, status: "failed", error: ABANDONED },
    output: output.map((item) => ({ item })),
    rounds: [],
  });
  return yield* findResponse(store, id);
});

export const retrieveResponse = (
  store: TenantStore,
  id: string,
): Effect.Effect<ResponseObject, RequestError | StoreError> =>
  Effect.filterOrFail(findResponse(store, id), Predicate.isNotUndefined, () => noSuchResponse(id));

export const allEvents = Effect.fnUntraced(function* (
  store: TenantStore,
  id: string,
  after: number = -1,
): Effect.fn.Return<ReadonlyArray<ResponseEvent>, StoreError> {
  const pages: Array<ReadonlyArray<ResponseEvent>> = [];
  for (;;) {
    const page = yield* store.events.read(id, pages.at(-1)?.at(-1)?.sequence_number ?? after);
    if (!page?.events.length) return pages.flat();
    pages.push(page.events);
  }
});

export const isRunning = ({ status }: ResponseObject): boolean =>
  status === "queued" || status === "in_progress";

export const wasAbandoned = ({ error }: ResponseObject): boolean => error?.code === ABANDONED.code;
