// What the console shows of the configuration, and its checks of upstreams and MCP servers.
import { basename } from "node:path";
import type { HttpServerRequest } from "@effect/platform";
import { Duration, Effect, Either, Record } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import { notFound, type RequestError } from "../../domain/errors.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import {
  type Binding,
  type ListedTool,
  needsApprovalIn,
  offeredTools,
} from "../../domain/tools/mcp_server.ts";
import { type BindOptions, bindServers } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { VERSION } from "../../services/version.ts";
import { authenticate } from "../transport/auth.ts";
import type { ServerStatus, Setup, UpstreamStatus } from "./contract.ts";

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
