import type { Stream } from "effect";
import type { Call } from "../../domain/conversation/context.ts";
import type { CustomTool } from "../../domain/responses/tools.ts";
import { recoverInput, withoutCodeFence, wrapInput } from "../../domain/tools/custom_input.ts";
import type { Close, GatewayCall, InterceptedEvent, OrderedEvent } from "../events.ts";
import { lift, type Step } from "../fusion.ts";
import type { Round } from "../round.ts";
import { type CallRoute, callRouter } from "./call_sorter.ts";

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
