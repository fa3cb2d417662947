// What the console shows of the configuration, and its checks of the servers.
import { basename } from "node:path";
import { Duration, Effect, Either, Record, Schema } from "effect";
import { isOpenTo, settingsFor } from "../../domain/config/tenants.ts";
import { abbreviate } from "../../domain/text.ts";
import { needsApprovalIn, offeredTools } from "../../domain/tools/mcp_server.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { asTenant, Upstream } from "../../services/upstream/upstream.ts";
import { VERSION } from "../../services/version.ts";
import { authenticate } from "../transport/auth.ts";
import { readQuery } from "../transport/request.ts";
import type { ServerStatus, Setup, UpstreamStatus } from "./contract/status.ts";

/** Who is looking at the console. */
const viewer = Effect.zipWith(authenticate, Config, (caller, settings) => ({
  ...caller,
  /** The settings, without the servers that are reserved for other tenants. */
  settings: settingsFor(caller.tenant)(settings),
  /** With no keys there is one user, who may know where the servers are. */
  isOperator: Record.isEmptyReadonlyRecord(settings.apiKeys),
}));

/** Only the host is shown, since the rest of a URL can hold a secret. */
const hostOf = (url: string | undefined): string | undefined => URL.parse(url ?? "")?.host;

export const getSetup = Effect.map(viewer, ({ tenant, settings, isOperator }): Setup => ({
  version: VERSION,
  tenant: isOperator ? undefined : tenant,
  servers: Record.collect(
    settings.mcpServers,
    (label, { command, url, attach, optional, isolation }) => ({
      label,
      transport: command === undefined ? "http" : "stdio",
      place: isOperator ? hostOf(url) ?? basename(command ?? "") : undefined,
      attached: attach,
      optional: optional ?? false,
      isolation,
    }),
  ),
  builtins: Object.entries(settings.builtinTools)
    .flatMap(([name, route]) => route ? [{ name, server: route.server }] : []),
}));

export const checkUpstreams = Effect.gen(function* () {
  const { tenant, settings: { upstreams }, isOperator } = yield* viewer;
  // An application's own `Upstream` knows of no tenants, and may have servers outside the config.
  const healths = (yield* asTenant(tenant)((yield* Upstream).survey))
    .filter(({ name }) => isOpenTo(tenant, upstreams[name] ?? {}));
  const forOperator = (text: string | undefined) => isOperator ? text : undefined;
  return healths.map(({ replicas, ...health }): UpstreamStatus => {
    const { api, url, fallback } = upstreams[health.name] ?? {};
    return {
      ...health,
      api,
      place: replicas ? undefined : forOperator(hostOf(url)),
      replicas: replicas?.map(({ url, millis, error, isSetAside }) => ({
        place: forOperator(hostOf(url)),
        millis,
        isUp: error === undefined,
        error: forOperator(error),
        isSetAside,
      })),
      fallback: healths.some(({ name }) => name === fallback?.upstream) ? fallback : undefined,
    };
  });
});

const MAX_DESCRIPTION_LENGTH = 400;

/** A server with `isolation: conversation` gets one connection for all of a tenant's checks. */
const THREAD = "console";

const ServerQuery = Schema.Struct({ label: Schema.String });

/** Connects to a configured server exactly as the viewer's requests would. */
export const checkServer = Effect.gen(function* () {
  const options = { ...yield* viewer, thread: THREAD };
  const binding = yield* bindConfiguredServer((yield* readQuery(ServerQuery)).label, options);
  const { ping, listTools } = yield* McpClients;
  // The ping is needed because the list of tools may come from the cache.
  const check = Effect.zipRight(ping(binding), listTools(binding));
  const [duration, listed] = yield* Effect.timed(Effect.either(check));
  const needsApproval = needsApprovalIn(binding);
  const tools = offeredTools(binding, Either.getOrElse(listed, () => [])).map((tool) => ({
    name: tool.name,
    description: abbreviate(tool.description, MAX_DESCRIPTION_LENGTH),
    readOnly: tool.readOnly,
    needsApproval: needsApproval(tool),
  }));
  const error = Either.isLeft(listed) ? listed.left.message : undefined;
  return { millis: Duration.toMillis(duration), tools, error } satisfies ServerStatus;
});
