// The console's list of responses, and what it shows of one.
import { HttpRouter } from "@effect/platform";
import { Effect, Schema } from "effect";
import type { ListCursor } from "../../domain/conversation/history.ts";
import { scopedRoom } from "../../pipeline/persist/read_room.ts";
import {
  loadResponse,
  noSuchResponse,
  retrieveResponse,
} from "../../pipeline/persist/stored_response.ts";
import { Store } from "../../services/store/store.ts";
import { authenticate } from "../transport/auth.ts";
import { readQuery } from "../transport/request.ts";
import type { Inspection, ResponseList } from "./contract/responses.ts";

const PAGE_SIZE = 30;

/** A position in the list of responses, written as `TIME-ID`. */
const Cursor: Schema.Schema<ListCursor, string> = Schema.String.pipe(
  Schema.pattern(/^\d{1,15}-\w{1,128}$/, { description: "the 'next' of an earlier page" }),
  Schema.transform(Schema.Struct({ storedAt: Schema.Number, id: Schema.String }), {
    decode: (text) => ({ storedAt: parseInt(text), id: text.slice(text.indexOf("-") + 1) }),
    encode: ({ storedAt, id }) => `${storedAt}-${id}`,
  }),
);

const ListQuery = Schema.Struct({ after: Schema.optional(Cursor) });

export const listResponses = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { after } = yield* readQuery(ListQuery);
  const found = yield* (yield* Store).forTenant(tenant).responses.list(PAGE_SIZE + 1, after);
  const last = found.length > PAGE_SIZE ? found[PAGE_SIZE - 1] : undefined;
  const next = last && Schema.encodeSync(Cursor)(last);
  return { responses: found.slice(0, PAGE_SIZE), next } satisfies ResponseList;
});

export const inspectResponse = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  const store = (yield* Store).forTenant(tenant);
  const makeRoom = yield* scopedRoom;
  const stored = yield* loadResponse(store, id, makeRoom);
  if (stored === undefined) return yield* noSuchResponse(id);
  const { abandoned, ...inspection } = stored;
  const response = abandoned ? yield* retrieveResponse(store, id, makeRoom) : inspection.response;
  return { ...inspection, response } satisfies Inspection;
});
