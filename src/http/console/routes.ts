import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, Schema } from "effect";
import { decodeField } from "../../domain/responses/decode_field.ts";
import { Store } from "../../services/store/store.ts";
import { checkServer, checkUpstreams } from "./health.ts";
import { Cursor, inspect, listPage } from "./inspection.ts";
import { page } from "./page.ts";
import { setupFor } from "./setup.ts";
import { type Viewer, viewer } from "./viewer.ts";

const ListQuery = Schema.Struct({ after: Schema.optional(Cursor) });
const ServerQuery = Schema.Struct({ label: Schema.String });

const query = <A, I>(schema: Schema.Schema<A, I>) =>
  Effect.flatMap(HttpServerRequest.ParsedSearchParams, (params) => decodeField(schema, params, []));

/** Answers a known caller with JSON that no cache may keep. */
const answer = <A, E, R>(find: (viewer: Viewer) => Effect.Effect<A, E, R>) =>
  Effect.map(
    Effect.flatMap(viewer, find),
    (body) => HttpServerResponse.unsafeJson(body, { headers: { "cache-control": "no-store" } }),
  );

const getSetup = answer((who) => Effect.succeed(setupFor(who)));

const getResponses = answer(Effect.fnUntraced(function* ({ tenant }) {
  const { after } = yield* query(ListQuery);
  return yield* listPage((yield* Store).forTenant(tenant), after);
}));

const getInspection = answer(Effect.fnUntraced(function* ({ tenant }) {
  const { id = "" } = yield* HttpRouter.params;
  return yield* inspect((yield* Store).forTenant(tenant), id);
}));

const checkNamedServer = answer((who) =>
  Effect.flatMap(query(ServerQuery), ({ label }) => checkServer(who, label))
);

export const consoleRoutes = HttpRouter.empty.pipe(
  HttpRouter.get("/", page),
  HttpRouter.get("/console/setup", getSetup),
  HttpRouter.get("/console/responses", getResponses),
  HttpRouter.get("/console/responses/:id", getInspection),
  // A check can start a process. Another site's GET would come without an Origin to refuse it by.
  HttpRouter.post("/console/check/upstreams", answer(checkUpstreams)),
  HttpRouter.post("/console/check/server", checkNamedServer),
);
