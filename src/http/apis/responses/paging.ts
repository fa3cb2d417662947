// The query and the answer of the routes that list items a page at a time.
import { HttpServerResponse } from "@effect/platform";
import { Effect, Schema, type Scope } from "effect";
import type { Page, PageQuery } from "../../../domain/conversation/history.ts";
import { RequestError, type StoreError } from "../../../domain/errors.ts";
import { listedItem } from "../../../domain/responses/input.ts";
import { scopedRoom, SMALL_READ } from "../../../pipeline/persist/read_room.ts";
import type { ReadError } from "../../../pipeline/persist/stored_response.ts";
import { jsonResponse } from "../../transport/json.ts";
import { integerText } from "../../transport/request.ts";

export const PageParams = Schema.Struct({
  limit: Schema.optionalWith(integerText(1, 100), { default: () => 20 }),
  order: Schema.optionalWith(Schema.Literal("asc", "desc"), { default: () => "desc" }),
  after: Schema.optional(Schema.String),
});

type Found = Page | "UnknownAfter" | undefined;

/** Reads a page once there is room for it, which lasts until the scope closes. */
export const loadPage = Effect.fnUntraced(function* (
  query: PageQuery,
  read: (query: PageQuery) => Effect.Effect<Found, StoreError>,
): Effect.fn.Return<Found, ReadError, Scope.Scope> {
  const makeRoom = yield* scopedRoom;
  let page = yield* read({ ...query, maxSize: SMALL_READ });
  while (typeof page === "object" && page.size !== undefined) {
    yield* makeRoom(page.size);
    page = yield* read({ ...query, maxSize: page.size });
  }
  return page;
});

export const pageResponse = (
  page: Page | "UnknownAfter",
): Effect.Effect<HttpServerResponse.HttpServerResponse, RequestError> =>
  page === "UnknownAfter"
    ? new RequestError({
      code: "invalid_value",
      param: "after",
      message: "Invalid 'after': no item in this list has that id.",
    })
    : Effect.succeed(jsonResponse({
      object: "list",
      data: page.items.map(listedItem),
      first_id: page.items[0]?.id ?? null,
      last_id: page.items.at(-1)?.id ?? null,
      has_more: page.hasMore,
    }));
