// Checks and repairs a call's arguments once they are whole, as its kind of tool needs.
import { Either } from "effect";
import type { Call } from "../../../domain/conversation/context.ts";
import type { Close } from "../../../domain/protocols/events.ts";
import { correctArguments } from "../../../domain/repair/arguments.ts";
import type { CustomTool } from "../../../domain/responses/tools.ts";
import { type ActionTool, checkAction, repairAction } from "../../../domain/tools/action_tools.ts";
import { recoverInput, withoutCodeFence, wrapInput } from "../../../domain/tools/client_tools.ts";
import { repair } from "../../../domain/workarounds.ts";
import type { GatewayCall, InterceptedEvent } from "../../events.ts";
import type { Round } from "../../round.ts";
import type { GatewayHandling } from "./classify.ts";

export const refuseIncomplete = (index: number, call: Call): InterceptedEvent => ({
  _tag: "CallRefused",
  index,
  call,
  reason: "The arguments were cut off or are not a JSON object, so nothing ran.",
});

const ACTION_REPAIRED = repair(
  "action_arguments",
  "The model gave a shell or patch tool its arguments in the wrong form, which was put right.",
);

/** A command or a patch reaches the client only once it is known to be whole and valid. */
export const closeAction = (
  { job }: Round,
  event: Close,
  call: Call,
  tool: ActionTool,
): Array<InterceptedEvent> => {
  const { index } = event;
  if (!event.complete) return [refuseIncomplete(index, call)];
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
export const closeCustom = (
  event: Close,
  call: Call,
  tool: CustomTool,
  complete: boolean,
): Close => {
  const raw = complete ? recoverInput(call, tool.name) : call.arguments;
  const forbidsFence = tool.format?.type === "grammar" && !tool.format.definition.includes("```");
  const input = forbidsFence ? withoutCodeFence(raw) : raw;
  return { ...event, complete, item: { ...call, arguments: wrapInput(input) } };
};

/** Arguments are corrected before anyone sees them, so what is shown and approved is what runs. */
export const toGatewayCall = (
  { job }: Round,
  index: number,
  call: Call,
  { tool, schema }: GatewayHandling,
): GatewayCall => {
  const args = job.route.repair === false
    ? call.arguments
    : correctArguments(call.arguments, schema, job.workarounds.add);
  return { index, tool, call: { ...call, arguments: args } };
};
