import type { Stream } from "effect";
import { argumentsOf, type Call } from "../../../domain/conversation/context.ts";
import type { Close } from "../../../domain/protocols/events.ts";
import type { GatewayCall, InterceptedEvent, OrderedEvent } from "../../events.ts";
import { lift, type Step } from "../../fusion.ts";
import type { Round } from "../../round.ts";
import { closeAction, closeCustom, refuseIncomplete, toGatewayCall } from "./arguments.ts";
import { callClassifier, type CallHandling } from "./classify.ts";

/**
 * Decides who runs each of the model's calls, and gives it a unique id. Calls to the client's tools
 * go on as items, and the others become call events.
 *
 * @example
 * ```ts
 * const run = (round: Round, events: Stream.Stream<OrderedEvent>) => intercept(round)(events);
 * ```
 */
export const intercept = (
  round: Round,
): <E, R>(events: Stream.Stream<OrderedEvent, E, R>) => Stream.Stream<InterceptedEvent, E, R> =>
  lift(() => interceptStep(round));

/** An event that depends on how the round ends. */
type AtEnd = (completed: boolean) => InterceptedEvent | undefined;

const interceptStep = (round: Round): Step<OrderedEvent, InterceptedEvent> => {
  const classify = callClassifier(round);
  const handlings = new Map<number, CallHandling>();
  const toRun: Array<GatewayCall> = [];
  /**
   * Two kinds of event wait for the round's outcome: an approval request, which is made only if the
   * round completes, and the end of a custom call, which may have been cut off. To keep the order,
   * all events after one of those wait too.
   */
  const held: Array<InterceptedEvent | AtEnd> = [];
  const approvals = new Map<number, InterceptedEvent>();

  const close = (
    event: Close,
    handling: CallHandling,
    call: Call,
  ): InterceptedEvent | Array<InterceptedEvent> | undefined => {
    const { index } = event;
    switch (handling._tag) {
      case "Action":
        return closeAction(round, event, call, handling.tool);
      case "Client": {
        const spec = handling.tool?.spec;
        if (spec?.type !== "custom") return { ...event, item: call };
        if (event.complete) return closeCustom(event, call, spec, true);
        held.push((completed) => closeCustom(event, call, spec, completed));
        return undefined;
      }
      case "Refused":
        return { _tag: "CallRefused", index, call, reason: handling.reason };
      case "Run": {
        const ready = toGatewayCall(round, index, call, handling);
        toRun.push(ready);
        return { _tag: "CallReady", ...ready };
      }
      case "Ask": {
        const asked = toGatewayCall(round, index, call, handling);
        // A correction may have made JSON of arguments that were whole, but written in another way.
        const becameJson = !argumentsOf(call) && argumentsOf(asked.call) !== undefined;
        if (!event.complete && !becameJson) return refuseIncomplete(index, call);
        approvals.set(index, { _tag: "ApprovalNeeded", ...asked });
        return undefined;
      }
    }
  };

  const open = (index: number, call: Call): InterceptedEvent | undefined => {
    const handling = classify(call);
    handlings.set(index, handling);
    if (handling._tag === "Client") return { _tag: "Open", index, item: handling.call };
    if (handling._tag === "Run") return { _tag: "CallOpened", index, tool: handling.tool };
    if (handling._tag === "Ask") {
      held.push((completed) => completed ? approvals.get(index) : undefined);
    }
    return undefined;
  };

  return (event, out) => {
    if (event._tag === "End") {
      const { outcome, usage } = event;
      const completed = outcome._tag === "Completed";
      for (const entry of held) {
        const released = typeof entry === "function" ? entry(completed) : entry;
        if (released) out.push(released);
      }
      out.push({ _tag: "Sorted", outcome, usage, calls: completed ? toRun : [] });
      return;
    }
    const handling = handlings.get(event.index);
    let next: InterceptedEvent | Array<InterceptedEvent> | undefined = event;
    if (event._tag === "Delta") {
      if (handling !== undefined && handling._tag !== "Client") return;
    } else if (event.item._tag === "Call") {
      const { arguments: args, opaque } = event.item;
      const signed = { opaque, ...opaque && { issuer: round.job.route.upstream } };
      next = event._tag === "Close" && handling
        ? close(event, handling, { ...handling.call, arguments: args, ...signed })
        : open(event.index, event.item);
    }
    const queue = held.length > 0 ? held : out;
    if (Array.isArray(next)) next.forEach((one) => queue.push(one));
    else if (next) queue.push(next);
  };
};
