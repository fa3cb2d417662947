import type { Stream } from "effect";
import type { Call } from "../../domain/conversation/context.ts";
import { newCallId } from "../../domain/ids.ts";
import type { Close } from "../../domain/protocols/events.ts";
import type { CustomTool } from "../../domain/responses/tools.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import {
  type ClientTool,
  recoverInput,
  withoutCodeFence,
  wrapInput,
} from "../../domain/tools/client_tools.ts";
import type { GatewayTool, OfferedTool, Toolset } from "../../domain/tools/toolset.ts";
import type { GatewayCall, InterceptedEvent, OrderedEvent } from "../events.ts";
import { lift, type Step } from "../fusion.ts";
import type { Round } from "../round.ts";

const BAD_ARGUMENTS = "The arguments were cut off or are not a JSON object, so nothing ran.";

/**
 * Sorts the model's calls by who runs them, and gives each its identity. Only the client's own
 * functions go on as items: the others become call events.
 */
export const intercept = (
  round: Round,
): <E, R>(events: Stream.Stream<OrderedEvent, E, R>) => Stream.Stream<InterceptedEvent, E, R> =>
  lift(() => interceptStep(round));

/** An event that depends on how the round ends. */
type AtEnd = (endedWell: boolean) => InterceptedEvent | undefined;

/** Gives the call its regular form. What was cut off is not mended, lest half of it should run. */
const closeCustom = (event: Close, call: Call, tool: CustomTool, complete: boolean): Close => {
  const meant = complete ? recoverInput(call, tool.name) : call.arguments;
  const fenceless = tool.format?.type === "grammar" && !tool.format.definition.includes("```");
  const input = fenceless ? withoutCodeFence(meant) : meant;
  return { ...event, complete, item: { ...call, arguments: wrapInput(input) } };
};

const interceptStep = (round: Round): Step<OrderedEvent, InterceptedEvent> => {
  const sort = callRouter(round);
  const sorted = new Map<number, CallRoute>();
  const toRun: Array<GatewayCall> = [];
  /**
   * An approval request is whole when it appears, and is made only if the round ends well. Only the
   * ending tells whether a custom tool's input was cut off, too. What follows either waits here.
   */
  const held: Array<InterceptedEvent | AtEnd> = [];
  const approvals = new Map<number, InterceptedEvent>();

  const close = (event: Close, sorting: CallRoute, call: Call): InterceptedEvent | undefined => {
    const { index } = event;
    switch (sorting._tag) {
      case "Client": {
        const spec = sorting.tool?.spec;
        if (spec?.type !== "custom") return { ...event, item: call };
        if (event.complete) return closeCustom(event, call, spec, true);
        held.push((endedWell) => closeCustom(event, call, spec, endedWell));
        return undefined;
      }
      case "Refused":
        return { _tag: "CallRefused", index, call, reason: sorting.reason };
      case "Run":
        toRun.push({ index, tool: sorting.tool, call });
        return { _tag: "CallReady", index, tool: sorting.tool, call };
      case "Ask":
        if (!event.complete) return { _tag: "CallRefused", index, call, reason: BAD_ARGUMENTS };
        approvals.set(index, { _tag: "ApprovalNeeded", index, tool: sorting.tool, call });
        return undefined;
    }
  };

  const open = (index: number, call: Call): InterceptedEvent | undefined => {
    const sorting = sort(call);
    sorted.set(index, sorting);
    if (sorting._tag === "Client") return { _tag: "Open", index, item: sorting.call };
    if (sorting._tag === "Run") return { _tag: "CallOpened", index, tool: sorting.tool };
    if (sorting._tag === "Ask") {
      held.push((endedWell) => endedWell ? approvals.get(index) : undefined);
    }
    return undefined;
  };

  return (event, out) => {
    if (event._tag === "End") {
      const { outcome, usage } = event;
      const endedWell = outcome._tag === "Completed";
      for (const entry of held) {
        const released = typeof entry === "function" ? entry(endedWell) : entry;
        if (released) out.push(released);
      }
      out.push({ _tag: "Sorted", outcome, usage, calls: endedWell ? toRun : [] });
      return;
    }
    const sorting = sorted.get(event.index);
    let next: InterceptedEvent | undefined = event;
    if (event._tag === "Delta") {
      if (sorting !== undefined && sorting._tag !== "Client") return;
    } else if (event.item._tag === "Call") {
      const { arguments: args, opaque } = event.item;
      next = event._tag === "Close" && sorting
        ? close(event, sorting, { ...sorting.call, arguments: args, opaque })
        : open(event.index, event.item);
    }
    if (next) (held.length > 0 ? held : out).push(next);
  };
};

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
