import type { Call } from "../../domain/conversation/context.ts";
import { newCallId } from "../../domain/ids.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import type { ClientTool } from "../../domain/tools/client_tools.ts";
import type { GatewayTool, OfferedTool, Toolset } from "../../domain/tools/toolset.ts";
import type { Round } from "../round.ts";

/** What is to become of a call, which now has its lasting id and its tool's proper name. */
export type CallRoute =
  | { readonly _tag: "Client"; readonly call: Call; readonly tool?: ClientTool }
  | { readonly _tag: "Run" | "Ask"; readonly call: Call; readonly tool: GatewayTool }
  | { readonly _tag: "Refused"; readonly call: Call; readonly reason: string };

/** Sorts the calls of one round, when asked in order. */
export const callRouter = ({ job, state, tools }: Round): (call: Call) => CallRoute => {
  const find = toolFinder(tools);
  const limit = job.request.max_tool_calls ?? Infinity;
  let spent = state.toolCalls;
  let usedIds: Set<string> | undefined;

  /** The upstream's own id where it can be kept, since some models depend on its format. */
  const identify = ({ callId }: Call): string => {
    usedIds ??= new Set(
      state.context.flatMap((entry) => entry._tag === "Call" ? entry.callId : []),
    );
    const id = callId === "" || usedIds.has(callId) ? newCallId() : callId;
    usedIds.add(id);
    return id;
  };

  return ({ namespace, ...asked }) => {
    const callId = identify(asked);
    const found = (namespace ? find(`${namespace}.${asked.name}`) : undefined) ?? find(asked.name);
    if (found === undefined) {
      const names = tools.offered.map(({ definition }) => definition.name).join(", ");
      const reason = `Unknown tool ${quote(asked.name)}. ` +
        (names === "" ? "You have no tools." : `Your tools are: ${abbreviate(names, 1000)}`);
      // The name goes back to the upstream in the history, so it must be one that is accepted.
      const name = asked.name.slice(0, 64).replace(/[^\w-]/g, "_") || "unnamed";
      return { _tag: "Refused", call: { ...asked, callId, name }, reason };
    }
    const { definition: { name }, gateway: tool, client } = found;
    if (tool === undefined) {
      return { _tag: "Client", call: { ...asked, callId, name }, tool: client };
    }

    const call = { ...asked, callId, name, target: { label: tool.label, name: tool.name } };
    if (tools.choice === "none") {
      return { _tag: "Refused", call, reason: "Tools may not be called now. Give your answer." };
    }
    if (spent >= limit) {
      const reason = `The limit of ${limit} tool calls (max_tool_calls) is reached, so this one ` +
        "did not run. Answer with what you have.";
      return { _tag: "Refused", call, reason };
    }
    spent++;
    return { _tag: tool.needsApproval ? "Ask" : "Run", call, tool };
  };
};

/** Finds the tool that a model means by a name. */
const toolFinder = ({ offered }: Toolset): (name: string) => OfferedTool | undefined => {
  const byName = new Map<string, OfferedTool | undefined>();
  // Small models drop a prefix or write it with a dot, which is harmless unless two tools match.
  for (const tool of offered) {
    const { name } = tool.gateway ?? tool.client ?? tool.definition;
    const group = tool.gateway?.label ?? tool.client?.namespace;
    for (const loose of group === undefined ? [name] : [name, `${group}.${name}`]) {
      byName.set(loose, byName.has(loose) ? undefined : tool);
    }
  }
  for (const tool of offered) byName.set(tool.definition.name, tool);
  // gpt-oss can leave a control token or its namespace attached: "functions.lookup<|channel|>…".
  return (name) =>
    byName.get(name) ?? byName.get((name.split("<|")[0] ?? "").trim().replace(/^functions\./, ""));
};
