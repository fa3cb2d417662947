// What the console shows of the configuration, and its checks of the servers. They are those of
// `sluice check` that run no model.
import { basename } from "node:path";
import { Duration, Effect, Either, Record, Schema } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { isOpenTo, settingsFor } from "../../domain/config/tenants.ts";
import { abbreviate } from "../../domain/text.ts";
import { needsApprovalIn, offeredTools } from "../../domain/tools/mcp_server.ts";
import { checkListings } from "../../pipeline/check/mcp_server.ts";
import {
  type Checked,
  findWindows,
  listedBy,
  workingUpstreams,
} from "../../pipeline/check/models.ts";
import type { CheckResult, Line } from "../../pipeline/check/result.ts";
import { checkRoutes } from "../../pipeline/check/routes.ts";
import { storeFailure } from "../../pipeline/check/store.ts";
import { checkToolSizes } from "../../pipeline/check/tool_sizes.ts";
import { checkUpstream, listUpstream } from "../../pipeline/check/upstream.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import type { UpstreamHealth } from "../../services/upstream/model_server.ts";
import { asTenant, Upstream } from "../../services/upstream/upstream.ts";
import { VERSION } from "../../services/version.ts";
import { authenticate } from "../transport/auth.ts";
import { readQuery } from "../transport/request.ts";
import type {
  Finding,
  GatewayProblem,
  Health,
  ServerStatus,
  Setup,
  UpstreamStatus,
} from "./contract/status.ts";

const CONCURRENCY = 8;

/** Who is looking at the console. */
const viewer = Effect.zipWith(authenticate, Config, (caller, settings) => ({
  ...caller,
  /** The settings, without other tenants and the servers that are reserved for them. */
  settings: {
    ...settingsFor(caller.tenant)(settings),
    upstreams: Record.filter(settings.upstreams, (upstream) => isOpenTo(caller.tenant, upstream)),
    apiKeys: Record.filter(settings.apiKeys, (_, tenant) => tenant === caller.tenant),
  },
  /** With no keys there is one user, who may know where the servers are. */
  isOperator: Record.isEmptyReadonlyRecord(settings.apiKeys),
}));

/** Only the host is shown, since the rest of a URL can hold a secret. */
const hostOf = (url: string | undefined): string | undefined => URL.parse(url ?? "")?.host;

export const getSetup = Effect.map(viewer, ({ tenant, settings, isOperator }): Setup => ({
  version: VERSION,
  tenant: isOperator ? undefined : tenant,
  upstreams: Object.keys(settings.upstreams),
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

/** Nothing if all is well. A tenant is never told what a server said, or where it is. */
const problemsIn = (result: CheckResult, isOperator: boolean): ReadonlyArray<Finding> => {
  const { status, message, advice } = result;
  if (status === "ok" || status === "skip") return [];
  const instead = isOperator ? undefined : result.forTenant;
  return [{ status, message: instead?.message ?? message, advice: instead?.advice ?? advice }];
};

/** An application's own `Upstream` has no transport, and so gets no results. */
const checkEachUpstream = Effect.fnUntraced(
  function* ({ upstreams }: Settings, check: typeof listUpstream) {
    const { transport } = yield* Upstream;
    const results = transport === undefined ? {} : yield* Effect.all(
      Record.map(upstreams, (config, name) => check(name, config, transport)),
      { concurrency: CONCURRENCY },
    );
    const byName = new Map<string, CheckResult | undefined>(Object.entries(results));
    return ((name) => byName.get(name)) satisfies Checked;
  },
);

/** Stands in for the check of a server that only its `Upstream` can reach. */
const fromSurvey = ({ error }: Pick<UpstreamHealth, "error">): CheckResult => ({
  status: error === undefined ? "ok" : "fail",
  message: error ?? "",
  forTenant: { message: "It does not answer." },
});

export const checkUpstreams = Effect.gen(function* () {
  const { tenant, settings, isOperator } = yield* viewer;
  const whole = yield* Config;
  const [surveyed, checked] = yield* Effect.all(
    [asTenant(tenant)((yield* Upstream).survey), checkEachUpstream(settings, checkUpstream)],
    { concurrency: "unbounded" },
  );
  // An application's own `Upstream` knows of no tenants, and may have servers outside the config.
  const healths = surveyed.filter(({ name }) => isOpenTo(tenant, whole.upstreams[name] ?? {}));
  const routes = routeWarnings(settings, whole, checked);
  const placeOf = (url: string | undefined) => isOperator ? hostOf(url) : undefined;
  const healthOf = (
    health: Pick<UpstreamHealth, "millis" | "error">,
    result?: CheckResult,
  ): Health => ({
    isUp: result ? result.server !== undefined : health.error === undefined,
    millis: health.millis,
    problems: problemsIn(result ?? fromSurvey(health), isOperator),
  });

  return healths.map((surveyed): UpstreamStatus => {
    const { name, models, replicas } = surveyed;
    const { api, url, fallback } = settings.upstreams[name] ?? {};
    const result = checked(name);
    const health = healthOf(surveyed, result);
    const routing = routes.get(`upstreams.${name}, routing`) ??
      routes.get(`upstreams.${name}.fallback`);
    return {
      ...health,
      problems: [...health.problems, ...result && routing ? problemsIn(routing, isOperator) : []],
      name,
      models,
      api,
      place: replicas ? undefined : placeOf(url),
      replicas: replicas?.map((replica, i) => ({
        ...healthOf(replica, result?.details?.[i]?.[1]),
        place: placeOf(replica.url),
        isSetAside: replica.isSetAside,
      })),
      fallback: healths.some(({ name }) => name === fallback?.upstream) ? fallback : undefined,
    };
  });
});

/** They are worded from the viewer's settings, but an upstream that serves others needs no mending. */
const routeWarnings = (own: Settings, whole: Settings, checked: Checked) => {
  const warnings = (settings: Settings) =>
    checkRoutes(settings, listedBy(checked)).filter(([, { status }]) => status !== "ok");
  const real = new Map(warnings(whole));
  return new Map(warnings(own).filter(([key]) => real.has(key)));
};

const MAX_DESCRIPTION_LENGTH = 400;

/** A server with `isolation: conversation` gets one connection for all of a tenant's checks. */
const THREAD = "console";

/** Binds a configured server exactly as the viewer's requests would. */
const bindServer = Effect.fnUntraced(function* (label: string) {
  const caller = yield* authenticate;
  const settings = settingsFor(caller.tenant)(yield* Config);
  return yield* bindConfiguredServer(label, { ...caller, settings, thread: THREAD });
});

const ServerQuery = Schema.Struct({ label: Schema.String });

export const checkServer = Effect.gen(function* () {
  const { settings, isOperator } = yield* viewer;
  const { label } = yield* readQuery(ServerQuery);
  const binding = yield* bindServer(label);
  const { ping, listTools } = yield* McpClients;
  // The ping is needed because the list of tools may come from the cache.
  const check = Effect.zipRight(ping(binding), listTools(binding));
  const [duration, listing] = yield* Effect.timed(Effect.either(check));
  const config = yield* Effect.orDie(Record.get(settings.mcpServers, label));
  const needsApproval = needsApprovalIn(binding);
  const tools = offeredTools(binding, Either.getOrElse(listing, () => [])).map((tool) => ({
    name: tool.name,
    description: abbreviate(tool.description, MAX_DESCRIPTION_LENGTH),
    readOnly: tool.readOnly,
    needsApproval: needsApproval(tool),
  }));
  const problems = problemsIn(checkListings([label, config], settings, [listing]), isOperator);
  const millis = Duration.toMillis(duration);
  return { isUp: Either.isRight(listing), millis, problems, tools } satisfies ServerStatus;
});

/** Checks the store, and whether the tools fit the models' windows. */
export const checkGateway = Effect.gen(function* () {
  const { settings, isOperator } = yield* viewer;
  const store = Effect.match((yield* Store).ping, {
    onSuccess: (): ReadonlyArray<Line> => [],
    onFailure: (
      { message },
    ): ReadonlyArray<Line> => [["store", storeFailure(settings.store, message)]],
  });
  const lines = yield* Effect.all([store, weighTools(settings)], { concurrency: "unbounded" });
  return lines.flat().flatMap(([title, result]): ReadonlyArray<GatewayProblem> =>
    problemsIn(result, isOperator).map((problem) => ({ ...problem, title }))
  );
});

/** The servers have checks of their own, so this only lists their tools and their models. */
const weighTools = Effect.fnUntraced(function* (settings: Settings) {
  const { transport } = yield* Upstream;
  if (transport === undefined) return [];
  const { listTools } = yield* McpClients;
  const listings = yield* Effect.all(
    Record.map(
      settings.mcpServers,
      (_, label) =>
        Effect.flatMap(bindServer(label), (binding) => Effect.either(listTools(binding))),
    ),
    { concurrency: CONCURRENCY },
  );
  const listed = new Map(Object.entries(Record.getRights(listings)));
  if (listed.size === 0) return [];
  const working = workingUpstreams(settings, yield* checkEachUpstream(settings, listUpstream));
  return checkToolSizes(settings, listed, yield* findWindows(settings, working, transport));
});
