// Decides which tools the model must search for, and what it is offered in their place.
import { Array, Order } from "effect";
import { type ContextWindow, definitionTokens } from "../../conversation/tokens.ts";
import { aliasOf, SEARCH_TOOLS } from "../names.ts";
import type { OfferedTool, ToolSearch, Toolset } from "../toolset.ts";
import { searchDefinition, searchTokens } from "./definition.ts";
import type { ToolHistory } from "./history.ts";
import { loadedTools } from "./loading.ts";

/** Definitions of up to this many tokens take hardly more than the search that would replace them. */
const FEW_TOKENS = 512;

const MIN_BUDGET = 256;

export const offeredTokens = (tools: ReadonlyArray<OfferedTool>): number =>
  tools.reduce((total, { definition }) => total + definitionTokens(definition), 0);

/** The estimated tokens that the gateway's definitions may take, and loaded ones may take again. */
export const toolBudget = ({ window = Infinity, scale }: ContextWindow): number =>
  // The scale moves a little with every answer, which must not change the tools.
  window / 4 / 2 ** Math.floor(Math.log2(Math.max(scale, 1)));

const isAutomatic = ({ defer, gateway, group }: OfferedTool): boolean =>
  defer === undefined && gateway !== undefined && group !== undefined;

export const mayDefer = (tool: OfferedTool): boolean => tool.defer ?? isAutomatic(tool);

/** The tools that are marked as deferred, and those of the largest servers if the rest do not fit. */
const deferredTools = (
  tools: ReadonlyArray<OfferedTool>,
  budget: number,
): ReadonlyArray<OfferedTool> => {
  const automatic = tools.filter(isAutomatic);
  let shown = offeredTokens(tools.filter(({ gateway, defer }) => gateway && !defer));
  if (shown <= budget || offeredTokens(automatic) <= FEW_TOKENS) {
    return tools.filter(({ defer }) => defer);
  }

  // The prefix keeps a label such as "1" in its place among the keys.
  const servers = Object.values(Array.groupBy(automatic, ({ group }) => `_${group?.name}`));
  const chosen = new Set<OfferedTool>();
  for (const server of Array.sortWith(servers, offeredTokens, Order.reverse(Order.number))) {
    if (shown + searchTokens(budget) <= budget) break;
    shown -= offeredTokens(server);
    for (const tool of server) chosen.add(tool);
  }
  return tools.filter((tool) => tool.defer === true || chosen.has(tool));
};

interface DeferralOptions extends Pick<ToolSearch, "hasServerSearch"> {
  readonly contextWindow: ContextWindow;
  /** The estimated tokens of the messages that no cut removes. */
  readonly contextTokens: number;
  readonly history: ToolHistory;
  readonly clientNames: ReadonlySet<string>;
}

/** The tools to show the model. Their budget is halved for as long as they leave it too little room. */
export const withDeferral = (all: Toolset, options: DeferralOptions): Toolset => {
  const { contextWindow, contextWindow: { window = Infinity, scale }, contextTokens } = options;
  const alwaysShown = offeredTokens(all.offered.filter((tool) => !mayDefer(tool)));
  const fixed = contextTokens + alwaysShown;
  // Results and answers keep a third of the window, or half of what is left if that is less.
  const room = Math.max(window / scale * 2 / 3 - fixed, (window / scale - fixed) / 2);
  for (let budget = toolBudget(contextWindow);; budget /= 2) {
    const tools = deferWithin(budget, all, options);
    if (offeredTokens(tools.offered) - alwaysShown <= room || budget / 2 < MIN_BUDGET) return tools;
  }
};

/**
 * Puts `search_tools` in the place of the deferred tools. Those that the conversation has loaded
 * come last, so that loading one more leaves all before it as it was.
 */
const deferWithin = (
  budget: number,
  all: Toolset,
  { history, clientNames, hasServerSearch }: DeferralOptions,
): Toolset => {
  const deferred = deferredTools(all.offered, budget);
  if (deferred.length === 0) return all;

  const tools = new Map(deferred.map((tool) => [tool.definition.name, tool]));
  const shown = all.offered.filter(({ definition }) => !tools.has(definition.name));
  const search: ToolSearch = { tools, shown, budget, hasServerSearch };
  const searchTool: OfferedTool = {
    definition: searchDefinition(aliasOf(SEARCH_TOOLS, clientNames), deferred, budget),
    gateway: { ...SEARCH_TOOLS, needsApproval: false, search },
  };
  const { choice } = all;
  const forced = typeof choice === "object" && choice._tag === "Function" ? [[choice.name]] : [];
  return {
    ...all,
    offered: [
      ...shown,
      searchTool,
      ...loadedTools(search, [...history, ...forced]),
    ],
    deferred: tools,
  };
};
