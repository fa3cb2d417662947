// The console's page, and the routes that only it calls.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Schema } from "effect";
import type { ListCursor } from "../../domain/conversation/history.ts";
import { noSuchResponse, retrieveResponse } from "../../pipeline/persist/stored_response.ts";
import { Store } from "../../services/store/store.ts";
import { readQuery } from "../transport/request.ts";
import type { Inspection, ResponseList } from "./contract.ts";
import { consolePage } from "./page.ts";
import {
  authenticateViewer,
  checkServer,
  checkUpstreams,
  setupFor,
  type Viewer,
} from "./status.ts";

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
const ServerQuery = Schema.Struct({ label: Schema.String });

/** Authenticates the viewer, and answers with JSON that no cache may keep. */
const jsonRoute = <A, E, R>(handler: (viewer: Viewer) => Effect.Effect<A, E, R>) =>
  Effect.map(
    Effect.flatMap(authenticateViewer, handler),
    (body) => HttpServerResponse.unsafeJson(body, { headers: { "cache-control": "no-store" } }),
  );

const getSetup = jsonRoute((viewer) => Effect.succeed(setupFor(viewer)));

const listResponses = jsonRoute(Effect.fnUntraced(function* ({ tenant }) {
  const { after } = yield* readQuery(ListQuery);
  const found = yield* (yield* Store).forTenant(tenant).responses.list(PAGE_SIZE + 1, after);
  const last = found.length > PAGE_SIZE ? found[PAGE_SIZE - 1] : undefined;
  const next = last && Schema.encodeSync(Cursor)(last);
  return { responses: found.slice(0, PAGE_SIZE), next } satisfies ResponseList;
}));

const inspectResponse = jsonRoute(Effect.fnUntraced(function* ({ tenant }) {
  const { id = "" } = yield* HttpRouter.params;
  const store = (yield* Store).forTenant(tenant);
  const stored = yield* store.responses.get(id);
  if (stored === undefined) return yield* noSuchResponse(id);
  const { abandoned, ...inspection } = stored;
  const response = abandoned ? yield* retrieveResponse(store, id) : inspection.response;
  return { ...inspection, response } satisfies Inspection;
}));

const checkNamedServer = jsonRoute((viewer) =>
  Effect.flatMap(readQuery(ServerQuery), ({ label }) => checkServer(viewer, label))
);

export const consoleRoutes = HttpRouter.empty.pipe(
  HttpRouter.get("/", consolePage),
  HttpRouter.get("/console/setup", getSetup),
  HttpRouter.get("/console/responses", listResponses),
  HttpRouter.get("/console/responses/:id", inspectResponse),
  // These are POSTs because a check can start a process, and another site's GET has no `Origin`.
  HttpRouter.post("/console/check/upstreams", jsonRoute(checkUpstreams)),
  HttpRouter.post("/console/check/server", checkNamedServer),
);
