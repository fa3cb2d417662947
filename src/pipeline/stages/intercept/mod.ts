import type { Stream } from "effect";
import { argumentsOf, type Call } from "../../../domain/conversation/context.ts";
import type { Close, Open } from "../../../domain/protocols/events.ts";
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
  ): ReadonlyArray<InterceptedEvent | AtEnd> => {
    const { index } = event;
    switch (handling._tag) {
      case "Action":
        return closeAction(round, event, call, handling.tool);
      case "Client": {
        const spec = handling.tool?.spec;
        if (spec?.type !== "custom") return [{ ...event, item: call }];
        if (event.complete) return [closeCustom(event, call, spec, true)];
        return [(completed) => closeCustom(event, call, spec, completed)];
      }
      case "Refused":
        return [{ _tag: "CallRefused", index, call, reason: handling.reason }];
      case "Run": {
        const ready = toGatewayCall(round, index, call, handling);
        toRun.push(ready);
        return [{ _tag: "CallReady", ...ready }];
      }
      case "Ask": {
        const asked = toGatewayCall(round, index, call, handling);
        // A correction may have made JSON of arguments that were whole, but written in another way.
        const becameJson = !argumentsOf(call) && argumentsOf(asked.call) !== undefined;
        if (!event.complete && !becameJson) return [refuseIncomplete(index, call)];
        approvals.set(index, { _tag: "ApprovalNeeded", ...asked });
        return [];
      }
    }
  };

  const open = (index: number, call: Call): ReadonlyArray<InterceptedEvent | AtEnd> => {
    const handling = classify(call);
    handlings.set(index, handling);
    switch (handling._tag) {
      case "Client":
        return [{ _tag: "Open", index, item: handling.call }];
      case "Run":
        return [{ _tag: "CallOpened", index, tool: handling.tool }];
      case "Ask":
        return [(completed) => completed ? approvals.get(index) : undefined];
      case "Action":
      case "Refused":
        return [];
    }
  };

  const readItem = (event: Open | Close): ReadonlyArray<InterceptedEvent | AtEnd> => {
    if (event.item._tag !== "Call") return [event];
    const handling = handlings.get(event.index);
    if (event._tag === "Open" || handling === undefined) return open(event.index, event.item);
    const { arguments: args, opaque } = event.item;
    const signed = { opaque, ...opaque && { issuer: round.job.route.upstream } };
    return close(event, handling, { ...handling.call, arguments: args, ...signed });
  };

  return (event, out) => {
    switch (event._tag) {
      case "Delta": {
        // The arguments of a call that is not the client's are sent whole, once they are corrected.
        const handling = handlings.get(event.index);
        if (handling !== undefined && handling._tag !== "Client") return;
        (held.length > 0 ? held : out).push(event);
        return;
      }
      case "Open":
      case "Close":
        for (const next of readItem(event)) {
          if (typeof next === "function" || held.length > 0) held.push(next);
          else out.push(next);
        }
        return;
      case "End": {
        const { outcome, usage } = event;
        const completed = outcome._tag === "Completed";
        for (const entry of held) {
          const released = typeof entry === "function" ? entry(completed) : entry;
          if (released) out.push(released);
        }
        out.push({ _tag: "Sorted", outcome, usage, calls: completed ? toRun : [] });
      }
    }
  };
};
