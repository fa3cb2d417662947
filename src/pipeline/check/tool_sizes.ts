// Weighs each MCP server's definitions against the models' windows, and says which are deferred. It
// prepares the tools of requests with the gateway's own code, so the two cannot disagree.
import { Array, Either, Order } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { allTenants, settingsFor } from "../../domain/config/tenants.ts";
import type { RequestError } from "../../domain/errors.ts";
import { abbreviate, counted } from "../../domain/text.ts";
import type { ListedTool } from "../../domain/tools/mcp_server.ts";
import { offeredTokens, toolBudget, withDeferral } from "../../domain/tools/search/deferral.ts";
import type { OfferedTool, Toolset } from "../../domain/tools/toolset.ts";
import { makeToolset } from "../../services/tools/mod.ts";
import { declareTools } from "../prepare/tools/declare.ts";
import type { ModelWindow } from "./models.ts";
import { type CheckResult, type Line, ok, skip, warn } from "./result.ts";

/** A hosted service may list models with dozens of different windows. */
const MAX_WINDOWS = 5;

/** An unknown window is worth a warning only if the tools would crowd one of this size. */
const SMALL_WINDOW = 8192;

/** The tools of each server that could be listed, by its label. */
type ToolsByServer = ReadonlyMap<string, ReadonlyArray<ListedTool>>;

/** A line for each size of window, and for each set of servers that a tenant has. */
export const checkToolSizes = (
  settings: Settings,
  listed: ToolsByServer,
  models: ReadonlyArray<ModelWindow>,
): ReadonlyArray<Line> => {
  const groups = groupByWindow(models);
  const [shown, rest] = Array.splitAt(
    groups,
    MAX_WINDOWS + Number(groups.some(({ window }) => window === undefined)),
  );
  const views = tenantViews(settings, listed);
  const lines = views.filter(({ requests }) => requests.naming.length > 0).flatMap((
    { tenants, requests },
  ) =>
    shown.map(({ names, window }): Line => [
      `tools for ${abbreviate(names.join(", "), 60)}` +
      (views.length > 1 ? `, as ${abbreviate(tenants.join(" or "), 60)}` : ""),
      describeWindow(requests, window),
    ])
  );
  const others = rest.flatMap(({ names }) => names);
  return others.length === 0 ? lines : [...lines, [
    `tools for ${counted(others.length, "model")}`,
    skip(
      `Left out, since their windows are larger: ${abbreviate(others.join(", "))}`,
      "Name one with --model to see it.",
    ),
  ]];
};

/** The unknown window comes first, and then the smallest. */
const groupByWindow = (models: ReadonlyArray<ModelWindow>) => {
  if (models.length === 0) return [{ names: ["any model"], window: undefined }];
  const groups = Object.values(Array.groupBy(models, ({ window }) => String(window)))
    .map((same) => ({ names: Array.dedupe(same.map(({ name }) => name)), window: same[0].window }));
  return Array.sortWith(groups, ({ window = 0 }) => window, Order.number);
};

/** The tools of a request before any is deferred, or why the gateway would refuse it. */
type Prepared = Either.Either<Toolset, RequestError>;

interface Requests {
  /** Names no server, and so has only the attached ones. */
  readonly plain: Prepared;
  /** For each server, a request that names it. It has the attached ones too. */
  readonly naming: ReadonlyArray<{ readonly label: string; readonly prepared: Prepared }>;
}

const tenantViews = (settings: Settings, listed: ToolsByServer) => {
  const serversOf = (tenant: string) =>
    Object.keys(settingsFor(tenant)(settings).mcpServers).filter((label) => listed.has(label));
  const all = allTenants(settings);
  return Object.values(Array.groupBy(all, (tenant) => JSON.stringify(serversOf(tenant))))
    .map((tenants) => {
      const [tenant] = tenants;
      const prepare = (labels: ReadonlyArray<string>) =>
        prepareTools(settingsFor(tenant)(settings), tenant, listed, labels);
      const naming = serversOf(tenant).map((label) => ({ label, prepared: prepare([label]) }));
      return { tenants, requests: { plain: prepare([]), naming } };
    });
};

const prepareTools = (
  settings: Settings,
  tenant: string,
  listed: ToolsByServer,
  labels: ReadonlyArray<string>,
): Prepared =>
  declareTools(
    { model: "", tools: labels.map((server_label) => ({ type: "mcp", server_label })) },
    [],
    { hasHostedTools: false, nativeTools: false },
    { settings, tenant, headers: {}, thread: "", attach: true, isCompaction: false },
  ).pipe(Either.flatMap(({ tools }) => {
    const listings = tools.bindings.map((binding) => ({
      binding,
      tools: listed.get(binding.label) ?? [],
    }));
    return makeToolset(tools, listings, settings.limits.tools);
  }));

const ofServer = (tools: ReadonlyArray<OfferedTool>, label: string) =>
  tools.filter(({ group }) => group?.name === label);

const labelsOf = (
  tools: ReadonlyArray<OfferedTool>,
): ReadonlyArray<string> => [...new Set(tools.flatMap(({ group }) => group?.name ?? []))];

/** What the first prompt of a request holds of its tools. */
const planFor = (prepared: Prepared, window: number | undefined) => {
  const all = Either.getOrElse(prepared, (): Toolset => ({ offered: [], hosted: [] }));
  const contextWindow = { window, scale: 1 };
  const { offered, deferred } = withDeferral(all, {
    contextWindow,
    contextTokens: 0,
    history: [],
    clientNames: new Set(),
    hasServerSearch: false,
  });
  const pinned = all.offered.filter(({ defer }) => defer === false);
  return {
    all: all.offered,
    tokens: offeredTokens(offered),
    deferred: labelsOf([...deferred?.values() ?? []]),
    /** The servers with `defer: false`, if they take more than all the tools should. */
    crowding: offeredTokens(pinned) > toolBudget(contextWindow) ? labelsOf(pinned) : [],
  };
};

type Plan = ReturnType<typeof planFor>;

const formatCount = (count: number) => count.toLocaleString("en-US");

const describeWindow = (requests: Requests, window: number | undefined): CheckResult => {
  const size = (tokens: number) =>
    `${formatCount(tokens)} tokens` +
    (window === undefined ? "" : ` (${Math.ceil(100 * tokens / window)}%)`);
  const stateIn = ({ all, deferred }: Plan, label: string) =>
    `${size(offeredTokens(ofServer(all, label)))}, ${
      deferred.includes(label) ? "deferred" : "shown"
    }`;

  const plain = planFor(requests.plain, window);
  const naming = requests.naming.map(({ label, prepared }) => ({
    label,
    prepared,
    ...planFor(prepared, window),
  }));
  const rows = naming.map(({ label, prepared, ...plan }) => {
    if (Either.isLeft(prepared)) return `${label}: ${prepared.left.message}`;
    const displaced = Array.difference(plan.deferred, [label, ...plain.deferred]);
    const named = stateIn(plan, label) +
      (displaced.length > 0 ? `. Naming it defers ${displaced.join(", ")}` : "");
    if (ofServer(plain.all, label).length === 0) return `${label}: if a request names it, ${named}`;
    // Only a request that names a server is offered the tools that need approval.
    const attached = stateIn(plain, label);
    return `${label}: ${attached}${named === attached ? "" : `. If a request names it, ${named}`}`;
  });
  const message = [
    window === undefined
      ? "The window is unknown."
      : `The window is ${formatCount(window)} tokens.`,
    ...rows,
    ...labelsOf(plain.all).length > 0
      ? [`With the attached servers, a first prompt has ${size(plain.tokens)} of tools.`]
      : [],
  ].join("\n");

  const advice = [
    ...naming.some(({ prepared }) => Either.isLeft(prepared))
      ? ["Raise limits.tools, or narrow a server's allowedTools."]
      : [],
    ...adviceOn([plain, ...naming], window),
  ];
  return advice.length === 0 ? ok(message) : warn(message, advice.join("\n"));
};

const adviceOn = (
  plans: ReadonlyArray<Plan>,
  window: number | undefined,
): ReadonlyArray<string> => {
  if (window === undefined) {
    return plans.some(({ tokens }) => tokens > toolBudget({ window: SMALL_WINDOW, scale: 1 }))
      ? [
        "Set the upstream's contextWindow. Without a window, no server is deferred for its size until the model refuses a prompt.",
      ]
      : [];
  }
  const crowded = plans.filter(({ crowding }) => crowding.length > 0);
  if (crowded.length === 0) return [];
  const labels = Array.dedupe(crowded.flatMap(({ crowding }) => crowding)).join(", ");
  const effect = crowded.some(({ tokens }) => tokens >= window)
    ? "overflow the window, so a request fails"
    : "take over a quarter of the window";
  return [
    `With defer: false, the tools of ${labels} ${effect}. Remove that key, or narrow allowedTools.`,
  ];
};
