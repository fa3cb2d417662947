import { Either, type Stream } from "effect";
import type { Call } from "../../domain/conversation/context.ts";
import { newCallId } from "../../domain/ids.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { Close } from "../../domain/protocols/events.ts";
import { coerceArguments } from "../../domain/repair/argument_types.ts";
import type { CustomTool } from "../../domain/responses/tools.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import { type ActionTool, checkAction, repairAction } from "../../domain/tools/action_tools.ts";
import {
  type ClientTool,
  recoverInput,
  withoutCodeFence,
  wrapInput,
} from "../../domain/tools/client_tools.ts";
import { type GatewayTool, toolFinder, type Toolset } from "../../domain/tools/toolset.ts";
import { repair } from "../../domain/workarounds.ts";
import type { GatewayCall, InterceptedEvent, OrderedEvent } from "../events.ts";
import { lift, type Step } from "../fusion.ts";
import type { Round } from "../round.ts";

const BAD_ARGUMENTS = "The arguments were cut off or are not a JSON object, so nothing ran.";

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
        const ready = {
          index,
          tool: handling.tool,
          call: withTypesRepaired(round, call, handling),
        };
        toRun.push(ready);
        return { _tag: "CallReady", ...ready };
      }
      case "Ask": {
        if (!event.complete) return { _tag: "CallRefused", index, call, reason: BAD_ARGUMENTS };
        const asked = {
          index,
          tool: handling.tool,
          call: withTypesRepaired(round, call, handling),
        };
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
      next = event._tag === "Close" && handling
        ? close(event, handling, { ...handling.call, arguments: args, opaque })
        : open(event.index, event.item);
    }
    const queue = held.length > 0 ? held : out;
    if (Array.isArray(next)) next.forEach((one) => queue.push(one));
    else if (next) queue.push(next);
  };
};

const ACTION_REPAIRED = repair(
  "action_arguments",
  "The model gave a shell or patch tool its arguments in the wrong form, which was put right.",
);

/** A command or a patch reaches the client only once it is known to be whole and valid. */
const closeAction = (
  { job }: Round,
  event: Close,
  call: Call,
  tool: ActionTool,
): Array<InterceptedEvent> => {
  const { index } = event;
  if (!event.complete) return [{ _tag: "CallRefused", index, call, reason: BAD_ARGUMENTS }];
  let checked = checkAction(tool, call);
  if (Either.isLeft(checked) && job.route.repair !== false) {
    checked = checkAction(tool, repairAction(tool, call));
    if (Either.isRight(checked)) job.workarounds.add(ACTION_REPAIRED);
  }
  if (Either.isLeft(checked)) return [{ _tag: "CallRefused", index, call, reason: checked.left }];
  const item = { ...call, arguments: checked.right };
  return [{ _tag: "Open", index, item }, { ...event, item }];
};

/**
 * Normalises a custom tool's input. One that was cut off is not repaired, so that half of it cannot
 * run.
 */
const closeCustom = (event: Close, call: Call, tool: CustomTool, complete: boolean): Close => {
  const raw = complete ? recoverInput(call, tool.name) : call.arguments;
  const forbidsFence = tool.format?.type === "grammar" && !tool.format.definition.includes("```");
  const input = forbidsFence ? withoutCodeFence(raw) : raw;
  return { ...event, complete, item: { ...call, arguments: wrapInput(input) } };
};

/** What to do with a call, which now has its final id and its tool's exact name. */
type CallHandling =
  | { readonly _tag: "Client"; readonly call: Call; readonly tool?: ClientTool }
  | { readonly _tag: "Action"; readonly call: Call; readonly tool: ActionTool }
  | GatewayHandling
  | { readonly _tag: "Refused"; readonly call: Call; readonly reason: string };

interface GatewayHandling {
  readonly _tag: "Run" | "Ask";
  readonly call: Call;
  readonly tool: GatewayTool;
  /** The schema of the arguments, as the model was offered it. */
  readonly schema: JsonObject;
}

const ARGUMENT_TYPES = repair(
  "argument_types",
  "The model's arguments had the wrong types for a tool, and were corrected by its schema.",
);

/** It is done before anyone sees the call, so that what is shown and approved is what runs. */
const withTypesRepaired = ({ job }: Round, call: Call, { schema }: GatewayHandling): Call => {
  if (job.route.repair === false) return call;
  const args = coerceArguments(call.arguments, schema);
  if (args === call.arguments) return call;
  job.workarounds.add(ARGUMENT_TYPES);
  return { ...call, arguments: args };
};

/** Ollama and llama.cpp can ignore `parallel_tool_calls: false`. */
const ONE_AT_A_TIME = "Only one tool may be called in a turn, so this call did not run. " +
  "Make it again if you still need it.";

/** Classifies the calls of one round. It counts them, so it must be given them in order. */
const callClassifier = ({ job, state, tools }: Round): (call: Call) => CallHandling => {
  const find = toolFinder(tools);
  const limit = job.request.max_tool_calls ?? Infinity;
  let callsMade = state.toolCalls;
  let hasCalled = false;
  let usedIds: Set<string> | undefined;

  /** Keeps the upstream's id if it is unique, since some models depend on its format. */
  const uniqueId = ({ callId }: Call): string => {
    usedIds ??= new Set(
      state.context.flatMap((entry) => entry._tag === "Call" ? entry.callId : []),
    );
    const id = callId === "" || usedIds.has(callId) ? newCallId() : callId;
    usedIds.add(id);
    return id;
  };

  return ({ namespace, ...requested }) => {
    const callId = uniqueId(requested);
    const found = (namespace ? find(`${namespace}.${requested.name}`) : undefined) ??
      find(requested.name);
    if (found === undefined) {
      const names = tools.offered.map(({ definition }) => definition.name).join(", ");
      const reason = `Unknown tool ${quote(requested.name)}. ` +
        (names === "" ? "You have no tools." : `Your tools are: ${abbreviate(names, 1000)}`);
      // The name goes back to the upstream in the history, so it must be one that is accepted.
      const name = requested.name.slice(0, 64).replace(/[^\w-]/g, "_") || "unnamed";
      return { _tag: "Refused", call: { ...requested, callId, name }, reason };
    }
    const { definition: { name, parameters }, gateway: tool, client } = found;
    const target = tool && { target: { label: tool.label, name: tool.name } };
    const call = { ...requested, callId, name, ...target };
    const isExtra = hasCalled && job.request.parallel_tool_calls === false;
    const forbidden = whyNotChosen(tools, name) ?? (isExtra ? ONE_AT_A_TIME : undefined);
    if (forbidden !== undefined) return { _tag: "Refused", call, reason: forbidden };
    hasCalled = true;
    if (client?.action) return { _tag: "Action", call, tool: client.action };
    if (tool === undefined) return { _tag: "Client", call, tool: client };
    if (callsMade >= limit) {
      const reason = `The limit of ${limit} tool calls (max_tool_calls) is reached, so this one ` +
        "did not run. Answer with what you have.";
      return { _tag: "Refused", call, reason };
    }
    callsMade++;
    return { _tag: tool.needsApproval ? "Ask" : "Run", call, tool, schema: parameters ?? {} };
  };
};

/** Some servers ignore `tool_choice`, so a call that breaks it is refused here. */
const whyNotChosen = ({ choice }: Toolset, name: string): string | undefined => {
  if (choice === "none") return "Tools may not be called now. Give your answer.";
  const isOther = typeof choice === "object" && choice._tag === "Function" && choice.name !== name;
  return isOther ? `Only ${quote(choice.name)} may be called now.` : undefined;
};
