// Applies tool search to a round: what its window leaves for tools, and a search that is forced.
import { fixedTokens } from "../domain/conversation/plan_cut.ts";
import type { ContextWindow } from "../domain/conversation/tokens.ts";
import { asObject } from "../domain/json.ts";
import { mayDefer, withDeferral } from "../domain/tools/search/deferral.ts";
import { namesOf, searchToolIn, type Toolset } from "../domain/tools/toolset.ts";
import type { RoundState } from "./events.ts";
import type { PreparedRequest } from "./job.ts";

/** Whether `tool_choice` names the gateway's search, which is not among the request's own tools. */
export const choosesSearch = ({ request, tools }: PreparedRequest): boolean =>
  tools.hasServerSearch && asObject(request.tool_choice).type === "tool_search";

export const withToolSearch = (
  allowed: Toolset,
  prepared: PreparedRequest,
  state: RoundState,
  contextWindow: ContextWindow,
): Toolset => {
  if (!allowed.offered.some(mayDefer)) return allowed;
  const tools = withDeferral(allowed, {
    contextWindow,
    contextTokens: fixedTokens(state.context),
    history: state.toolHistory ?? [],
    clientNames: namesOf(prepared.tools),
    hasServerSearch: prepared.tools.hasServerSearch,
  });
  // It is forced in the first round, and in the retries of that.
  const isForced = choosesSearch(prepared) && state.roundsDone === (state.retries ?? 0);
  const search = isForced ? searchToolIn(tools) : undefined;
  return search ? { ...tools, choice: { _tag: "Function", name: search.definition.name } } : tools;
};
