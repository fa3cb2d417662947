// How the model servers and the MCP servers answer just now.
import { Duration, Effect, Either } from "effect";
import { notFound, type RequestError } from "../../domain/errors.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import {
  type Binding,
  type ListedTool,
  needsApprovalIn,
  offeredTools,
} from "../../domain/tools/mcp_server.ts";
import { bindServers } from "../../pipeline/prepare/tools/bindings.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { ServerHealth, UpstreamHealth } from "./contract.ts";
import { hostOf, type Viewer } from "./viewer.ts";

const DESCRIPTION_LENGTH = 400;

/** A server with `isolation: conversation` gets one connection for all of a tenant's checks. */
const THREAD = "console";

export const checkUpstreams = (
  { settings, isOperator }: Viewer,
): Effect.Effect<ReadonlyArray<UpstreamHealth>, never, Upstream> =>
  Effect.map(Effect.flatMap(Upstream, ({ survey }) => survey), (states) =>
    states.map((state) => {
      const config = settings.upstreams[state.name];
      return { ...state, api: config?.api, place: isOperator ? hostOf(config?.url) : undefined };
    }));

/** Reaches a configured server exactly as the viewer's requests would. */
export const checkServer = (
  viewer: Viewer,
  label: string,
): Effect.Effect<ServerHealth, RequestError, McpClients> =>
  Effect.gen(function* () {
    const binding = yield* bindingFor(viewer, label);
    const { ping, listTools } = yield* McpClients;
    // A listing alone may come from the cache.
    const asking = Effect.zipRight(ping(binding), listTools(binding));
    const [took, listed] = yield* Effect.timed(Effect.either(asking));
    const millis = Duration.toMillis(took);
    return Either.match(listed, {
      onLeft: ({ message }) => ({ millis, tools: [], error: message }),
      onRight: (tools) => ({ millis, tools: describeTools(binding, tools) }),
    });
  });

const bindingFor = ({ settings, tenant, headers }: Viewer, label: string) => {
  const tool = { type: "mcp", server_label: label, require_approval: "never" } as const;
  const binder = { settings, tenant, headers, thread: THREAD, attach: false };
  return bindServers([{ tool, param: "label" }], binder).pipe(
    Effect.flatMap(({ all }) => Effect.fromNullable(all[0])),
    Effect.mapError(() => notFound(`No MCP server ${quote(label)} is configured.`)),
  );
};

const describeTools = (binding: Binding, tools: ReadonlyArray<ListedTool>) => {
  const needsApproval = needsApprovalIn(binding);
  return offeredTools(binding, tools).map((tool) => ({
    name: tool.name,
    description: abbreviate(tool.description, DESCRIPTION_LENGTH),
    readOnly: tool.readOnly,
    needsApproval: needsApproval(tool),
  }));
};
