// What the console shows of the configuration, and its checks of upstreams and MCP servers.
import { basename } from "node:path";
import { HttpRouter, type HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Duration, Effect, Either, Record, Schema } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import type { ListCursor } from "../../domain/conversation/history.ts";
import { notFound, type RequestError } from "../../domain/errors.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import {
  type Binding,
  type ListedTool,
  needsApprovalIn,
  offeredTools,
} from "../../domain/tools/mcp_server.ts";
import { noSuchResponse, retrieveResponse } from "../../pipeline/persist/stored_response.ts";
import { type BindOptions, bindServers } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { VERSION } from "../../services/version.ts";
import { authenticate } from "../transport/auth.ts";
import { readQuery } from "../transport/request.ts";
import type { Inspection, ResponseList, ServerStatus, Setup, UpstreamStatus } from "./contract.ts";
import { consolePage } from "./page.ts";

type ViewerServices = HttpServerRequest.HttpServerRequest | Config;

/** Who is looking at the console. */
export interface Viewer extends Required<Caller> {
  /** The settings, without the servers that are reserved for other tenants. */
  readonly settings: Settings;
  /** With no keys there is one user, who may know where the servers are. */
  readonly isOperator: boolean;
}

export const authenticateViewer: Effect.Effect<Viewer, RequestError, ViewerServices> = Effect
  .zipWith(
    authenticate,
    Config,
    (caller, settings) => ({
      ...caller,
      settings: settingsFor(caller.tenant)(settings),
      isOperator: Record.isEmptyReadonlyRecord(settings.apiKeys),
    }),
  );

/** Only the host is shown, since the rest of a URL can hold a secret. */
const hostOf = (url: string | undefined): string | undefined => URL.parse(url ?? "")?.host;

export const setupFor = ({ tenant, settings, isOperator }: Viewer): Setup => ({
  version: VERSION,
  tenant: isOperator ? undefined : tenant,
  servers: Record.collect(settings.mcpServers, (label, { command, url, attach, isolation }) => ({
    label,
    transport: command === undefined ? "http" : "stdio",
    place: isOperator ? hostOf(url) ?? basename(command ?? "") : undefined,
    attached: attach,
    isolation,
  })),
  builtins: Object.entries(settings.builtinTools)
    .flatMap(([name, route]) => route ? [{ name, server: route.server }] : []),
});

const MAX_DESCRIPTION_LENGTH = 400;

/** A server with `isolation: conversation` gets one connection for all of a tenant's checks. */
const THREAD = "console";

export const checkUpstreams = (
  { settings, isOperator }: Viewer,
): Effect.Effect<ReadonlyArray<UpstreamStatus>, never, Upstream> =>
  Effect.map(Effect.flatMap(Upstream, ({ survey }) => survey), (states) =>
    states.map((state) => {
      const config = settings.upstreams[state.name];
      return { ...state, api: config?.api, place: isOperator ? hostOf(config?.url) : undefined };
    }));

/** Connects to a configured server exactly as the viewer's requests would. */
export const checkServer = (
  viewer: Viewer,
  label: string,
): Effect.Effect<ServerStatus, RequestError, McpClients> =>
  Effect.gen(function* () {
    const binding = yield* bindConfiguredServer(label, { ...viewer, thread: THREAD });
    const { ping, listTools } = yield* McpClients;
    // The ping is needed because the list of tools may come from the cache.
    const check = Effect.zipRight(ping(binding), listTools(binding));
    const [duration, listed] = yield* Effect.timed(Effect.either(check));
    const millis = Duration.toMillis(duration);
    return Either.match(listed, {
      onLeft: ({ message }) => ({ millis, tools: [], error: message }),
      onRight: (tools) => ({ millis, tools: describeTools(binding, tools) }),
    });
  });

/** Binds a configured server by its label, as a request that names it would. */
export const bindConfiguredServer = (
  label: string,
  options: Omit<BindOptions, "attach">,
): Effect.Effect<Binding, RequestError> => {
  const tool = { type: "mcp", server_label: label, require_approval: "never" } as const;
  return bindServers([{ tool, param: "label" }], { ...options, attach: false }).pipe(
    Effect.flatMap(({ all }) => Effect.fromNullable(all[0])),
    Effect.mapError(() => notFound(`No MCP server ${quote(label)} is configured.`)),
  );
};

const describeTools = (binding: Binding, tools: ReadonlyArray<ListedTool>) => {
  const needsApproval = needsApprovalIn(binding);
  return offeredTools(binding, tools).map((tool) => ({
    name: tool.name,
    description: abbreviate(tool.description, MAX_DESCRIPTION_LENGTH),
    readOnly: tool.readOnly,
    needsApproval: needsApproval(tool),
  }));
};

// The console's page, and the routes that only it calls.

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
