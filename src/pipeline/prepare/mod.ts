import { Clock, Effect, Record, type Scope } from "effect";
import {
  type ApiCaller,
  clientProfileOf,
  DEFAULT_TENANT,
  wantsAttached,
} from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import type { InputItem } from "../../domain/conversation/history.ts";
import { openingOf } from "../../domain/conversation/opening.ts";
import { type HeaderMap, lowerCaseNames } from "../../domain/headers.ts";
import { newId, newIdStem, newThread, threadOfId, threadOpeningWith } from "../../domain/ids.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import { PROTOCOLS, type Route } from "../../domain/protocols/mod.ts";
import { startingProfile } from "../../domain/protocols/profile.ts";
import { conversationOf, ResponseRequest } from "../../domain/responses/request.ts";
import type { AppTools } from "../../domain/tools/app/groups.ts";
import { textBudget } from "../../domain/tools/long_text.ts";
import { hasGatewayTools, namesOf } from "../../domain/tools/toolset.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Sealer } from "../../services/sealer.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { PreparedRequest } from "../job.ts";
import { resolveApprovals } from "./history/approvals.ts";
import { buildContext } from "./history/build_context.ts";
import { checkNewFiles } from "./history/find_files.ts";
import { type FindUnstored, loadHistory } from "./history/load.ts";
import { inOriginalOrder } from "./history/merged_turns.ts";
import { openSeals } from "./history/open_seals.ts";
import {
  type HistoryPiece,
  itemIdOf,
  type OpenSeal,
  type Pieces,
  restoreHistory,
} from "./history/restore.ts";
import { joinSearches } from "./history/searches.ts";
import type { LoadError } from "./history/stored_items.ts";
import { checkRequest, withConfigurationUpdates } from "./request.ts";
import { declareTools, routedBuiltins, type UpstreamSupport } from "./tools/declare.ts";

type Services = Upstream | Sealer | MediaSpool | Store | Scope.Scope;

/** What a retry takes over from the first attempt at its request. */
export interface EarlierAttempt {
  readonly thread: string | undefined;
  /** The tenant's store, with the request's conversation as that attempt found it. */
  readonly store: TenantStore;
}

/** Checks a request, and works out all that its response will need. */
export const prepare = Effect.fnUntraced(function* (
  body: unknown,
  setup: Setup,
  caller: ApiCaller = {},
  findUnstored?: FindUnstored,
  earlier?: EarlierAttempt,
): Effect.fn.Return<PreparedRequest, LoadError, Services> {
  const request = yield* checkRequest(body, setup.settings.limits);
  const tenant = caller.tenant ?? DEFAULT_TENANT;
  const route = yield* (yield* Upstream).route(request.model, tenant);
  const store = earlier?.store ?? (yield* Store).forTenant(tenant);
  const history = yield* loadHistory(request, store, findUnstored);
  const all = [...history.inherited.items, ...history.input];
  const items = all.map(({ item }) => item);
  const open = yield* openSeals(tenant, items);
  const restored = restoreHistory(inOriginalOrder(all), open);
  const headers = lowerCaseNames(caller.headers ?? {});
  // Hashing the opening takes time, and only replicas have a use for it.
  const hasReplicas = Record.some(
    setup.settings.upstreams,
    ({ replicas }) => replicas !== undefined,
  );
  const thread = earlier?.thread ?? threadOf(request, items, restored) ??
    threadOpeningWith(hasReplicas ? openingOf(request, items, headers) : undefined);
  const idStem = newIdStem(thread);
  const response = {
    id: newId("resp", idStem),
    idStem,
    createdAt: yield* Clock.currentTimeMillis,
    tenant,
    history,
  };
  const loaded = { setup, caller, headers, request, response, store, all, open, restored, thread };
  return yield* prepareFor(loaded, route);
});

interface Setup {
  readonly settings: Settings;
  readonly appTools: AppTools;
}

/** A request with its history. None of this depends on the model that will serve it. */
interface LoadedRequest {
  readonly setup: Setup;
  readonly caller: ApiCaller;
  readonly headers: HeaderMap;
  readonly request: ResponseRequest;
  readonly response: Pick<PreparedRequest, "id" | "idStem" | "createdAt" | "tenant" | "history">;
  readonly store: TenantStore;
  readonly all: ReadonlyArray<InputItem>;
  readonly open: OpenSeal;
  readonly restored: Pieces;
  readonly thread: string;
}

const prepareFor = Effect.fnUntraced(function* (
  loaded: LoadedRequest,
  route: Route,
): Effect.fn.Return<PreparedRequest, LoadError, MediaSpool | Store | Scope.Scope> {
  const { setup: { settings, appTools }, caller, request, response, store } = loaded;
  const { headers, all, open, restored, thread } = loaded;
  const { tenant, history } = response;
  const items = all.map(({ item }) => item);
  const support = supportOf(route, settings);
  const client = { ...clientProfileOf(headers), ...caller.client };
  const isCompaction = client.isCompaction(headers);
  const attach = !isCompaction && !client.isSideTask?.(request) && request.tool_choice !== "none" &&
    wantsAttached(headers);
  const { cannotApprove } = client;
  const bindOptions = { settings, tenant, headers, thread, attach, isCompaction, cannotApprove };
  const { tools, nameFor } = yield* declareTools(request, items, support, {
    ...bindOptions,
    appTools,
    disabledTools: caller.disabledTools,
    deferByTool: caller.deferByTool,
  });
  if (tools.ignored.length > 0) {
    yield* Effect.logInfo(`Left out tools that nothing here runs: ${tools.ignored.join(", ")}.`);
  }

  const clientNames = namesOf(tools);
  const approvalOptions = { store, bindings: tools.bindings, clientNames };
  const { pieces, approved, declined } = yield* resolveApprovals(restored, approvalOptions);
  const budget = textBudget(settings.limits.resultText, route.contextWindow);
  const newest = history.input.at(-1);
  if (newest) yield* checkNewFiles(tenant, route, newest);
  const { context, toolHistory, links, findFullText, findFile } = yield* buildContext({
    ...support,
    store,
    instructions: request.instructions,
    pieces: joinSearches(pieces.filter(isMeantFor(route)), { nameFor, clientNames }),
    hosted: tools.hosted,
    tenant,
    route,
    limits: settings.limits,
    newest: newest?.item,
    nameFor,
    builtins: routedBuiltins(settings).map(({ builtin }) => builtin),
    clientNames,
    textBudget: budget,
    canReadBack: hasGatewayTools(tools),
    open,
  });

  return {
    ...response,
    request: support.nativeTools ? request : yield* withConfigurationUpdates(request, all),
    baseUrl: (settings.publicUrl ?? caller.baseUrl ?? "").replace(/\/+$/, ""),
    client,
    limits: settings.limits,
    route,
    tools,
    stored: request.store !== false,
    approved,
    declined,
    context,
    toolHistory,
    links,
    textBudget: budget,
    findFullText,
    findFile,
    whenFull: whenFull(request, settings),
    stop: caller.stop ?? [],
    onlyCompacts: newest?.item.type === "compaction_trigger",
    listed: new Set(restored.flatMap(listedLabel)),
    prepareFor: route.fallbacks && ((other) => prepareFor(loaded, other)),
  };
});

const supportOf = (
  { api, upstream, model }: Route,
  { upstreams }: Settings,
): UpstreamSupport => {
  const { hasHostedTools } = PROTOCOLS[api];
  const config = hasHostedTools ? upstreams[upstream] : undefined;
  const profile = config &&
    startingProfile(config.profile, { model, host: new URL(config.url).hostname });
  return { hasHostedTools, nativeTools: profile?.nativeTools ?? false };
};

const whenFull = ({ truncation }: ResponseRequest, { context }: Settings) => {
  if (truncation !== "disabled" && context.summarize) return "summarize";
  return truncation === "auto" ? "drop" : "refuse";
};

const isMeantFor = ({ upstream }: Route) => (piece: HistoryPiece): boolean =>
  piece._tag !== "Cut" || (piece.onlyFor ?? upstream) === upstream;

const listedLabel = (piece: HistoryPiece): ReadonlyArray<string> =>
  piece._tag === "Item" && piece.item.type === "mcp_list_tools" && !piece.item.error
    ? [asString(piece.item.server_label)]
    : [];

/** The key that tells this conversation from the tenant's others. It is carried in ids. */
const threadOf = (request: ResponseRequest, items: ReadonlyArray<JsonObject>, pieces: Pieces) => {
  const continued = threadOfId(conversationOf(request) ?? request.previous_response_id ?? "");
  if (continued !== undefined) return continued;
  if (request.prompt_cache_key) return newThread(request.prompt_cache_key);
  const ids = [
    ...items.map((item) => item.approval_request_id ?? item.id),
    ...pieces.map(itemIdOf),
  ];
  return ids.map((id) => threadOfId(asString(id))).find(Boolean);
};
