// A server may ignore a forced `tool_choice`, and a model that is free to call tools is not held to
// `text.format`. In such rounds the model's messages wait here until they prove fit for the client.
import { awaitsClient, textOf } from "../../domain/conversation/context.ts";
import type { ItemEvent, Outcome } from "../../domain/protocols/events.ts";
import { isModelOutputError } from "../../domain/protocols/refusals/model_output.ts";
import { followsFormat } from "../../domain/responses/text_format.ts";
import type { SettledEvent } from "../events.ts";
import type { Step } from "../fusion.ts";
import { deferredFormat, forcesCall, type Round } from "../round.ts";

/** What the request demands and the round did not give. */
export type Unmet = "call" | "format";

interface AnswerCheck {
  /** Passes on a round's events, without the messages that the client must not get. */
  readonly step: Step<SettledEvent, SettledEvent>;
  /** Known once the model is done. */
  readonly unmet: () => Unmet | undefined;
}

/** Most rounds need no check, and stream as they come. */
export const checkAnswer = (round: Round): AnswerCheck | undefined => {
  const format = deferredFormat(round);
  const isForced = forcesCall(round);
  if (format === undefined && !isForced) return undefined;

  const messages = new Set<number>();
  const held: Array<ItemEvent> = [];
  let hasCalled = false;
  let unmet: Unmet | undefined;

  const release = (out: Array<SettledEvent>) => {
    for (const event of held.splice(0)) out.push(event);
  };

  const findUnmet = (outcome: Outcome): Unmet | undefined => {
    if (hasCalled || outcome._tag !== "Completed" || held.some(isRefusal)) return undefined;
    if (isForced) return "call";
    const [answer = "", ...others] = held.flatMap(closedText).filter((text) => /\S/.test(text));
    return format && (others.length > 0 || !followsFormat(answer, format)) ? "format" : undefined;
  };

  return {
    unmet: () => unmet,
    step: (event, out) => {
      if (event._tag === "Open" && event.item._tag === "Message") messages.add(event.index);
      if (isItemEvent(event) && messages.has(event.index)) {
        // Under a format, words beside a call are dropped, since clients parse every message.
        if (!hasCalled) held.push(event);
        else if (format === undefined) out.push(event);
        return;
      }
      if (isCall(event, isForced)) {
        hasCalled = true;
        if (format === undefined) release(out);
      } else if (event._tag === "ModelDone") {
        unmet = findUnmet(event.outcome);
        if (unmet === undefined && !hasCalled && !reportsLostCall(event.outcome)) release(out);
      }
      out.push(event);
    },
  };
};

/** Whether a round that gave no call was meant to: its server says so, or failed to parse one. */
export const reportsLostCall = (outcome: Outcome): boolean =>
  outcome._tag === "Failed"
    ? outcome.error._tag === "UpstreamError" && isModelOutputError(outcome.error)
    : outcome._tag === "Completed" && outcome.announcesCall === true;

const isItemEvent = (event: SettledEvent): event is ItemEvent =>
  event._tag === "Open" || event._tag === "Delta" || event._tag === "Close";

/** A call that was refused does not count where one is forced, and a hosted tool's does. */
const isCall = (event: SettledEvent, isForced: boolean): boolean => {
  switch (event._tag) {
    case "CallOpened":
    case "ApprovalNeeded":
      return true;
    case "CallRefused":
      return !isForced;
    case "Open":
      return event.item._tag === "Call" ||
        (event.item._tag === "Opaque" && (isForced || awaitsClient(event.item)));
    default:
      return false;
  }
};

const isRefusal = (event: ItemEvent) => event._tag === "Delta" && event.channel === "refusal";

const closedText = (event: ItemEvent): ReadonlyArray<string> =>
  event._tag === "Close" && event.item._tag === "Message" ? [textOf(event.item.parts, "")] : [];
