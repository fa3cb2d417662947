// Decides after each round whether the response goes on.
import { Stream } from "effect";
import {
  type Entry,
  type ModelItem,
  note,
  noteMessage,
  textOf,
} from "../../domain/conversation/context.ts";
import { limitFiles } from "../../domain/conversation/documents.ts";
import { limitImages } from "../../domain/conversation/images.ts";
import { contextTokens } from "../../domain/conversation/tokens.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import type { Outcome } from "../../domain/protocols/events.ts";
import { UNREADABLE_OUTPUT_RETRY } from "../../domain/protocols/refusals/model_output.ts";
import {
  countRepeats,
  isRepeating,
  NO_REPEATS,
  REPEAT_NOTE,
  REPEATED_CALLS,
} from "../../domain/repair/repeats.ts";
import { toolsUsedIn } from "../../domain/tools/search/history.ts";
import { adaptation } from "../../domain/workarounds.ts";
import type { CompactedEvent, RoundDecision, RoundState, SettledEvent } from "../events.ts";
import { liftWithEnd } from "../fusion.ts";
import { mustAnswer, type Round } from "../round.ts";
import { checkAnswer, reportsLostCall, type Unmet } from "./check_answer.ts";
import { addTo, emptyTotals, type RoundTotals, withNewLinks, withResults } from "./round_totals.ts";

/** How many times in a row the model is asked again for a call that it failed to make. */
const MAX_RETRIES = 2;

const NO_ANSWER = note(
  "Your last turn held no answer and no tool call. Give one or the other now.",
);
const NO_CALL = note("You must call a tool now. Do not answer in words.");
const UNREADABLE = note("Your last turn broke off, and no call in it ran. Try again.");
const NO_MORE_CALLS = note("You may make no more tool calls. Answer with what you have.");

const FORCED_CALL_RETRY = adaptation(
  "forced_call_retry",
  "Its server ignored a tool_choice that forces a call, so the model is asked again.",
);
const EMPTY_ANSWER_RETRY = adaptation(
  "empty_answer_retry",
  "The model ended its turn with no answer and no tool call, so it is asked for one or the other.",
);
const FORMAT_RETRY = adaptation(
  "format_retry",
  "While it could call tools, its answer did not follow text.format. It is asked again with the " +
    "format and without the tools.",
);

/** Ends a round's events with the next round's state, or with the response's outcome. */
export const decide = (
  round: Round,
): <E, R>(events: Stream.Stream<SettledEvent, E, R>) => Stream.Stream<CompactedEvent, E, R> =>
  liftWithEnd<SettledEvent, CompactedEvent>(() => {
    const totals = emptyTotals();
    const count = (event: SettledEvent, out: Array<CompactedEvent>) => {
      out.push(event);
      if (event._tag !== "Delta") addTo(totals, event);
    };
    const check = checkAnswer(round);
    return {
      step: check === undefined ? count : (event, out) => {
        totals.hasOutput ||= event._tag === "Open";
        const passed: Array<SettledEvent> = [];
        check.step(event, passed);
        for (const one of passed) count(one, out);
      },
      end: () => [decisionAfter(round, totals, check?.unmet())],
    };
  });

const decisionAfter = (round: Round, totals: RoundTotals, unmet?: Unmet): RoundDecision => {
  const { job, state } = round;
  const { items, outcome } = totals;
  if (totals.awaitsClient) return finish(outcome);
  if (hasLostCall(round, totals)) return askForLostCall(round, totals);
  if (outcome._tag !== "Completed") return finish(outcome);
  if (unmet === "call") return askForCall(round, totals);
  if (unmet === "format") {
    job.workarounds.add(FORMAT_RETRY);
    return goOn(round, totals, items, { answersInFormat: true });
  }
  if (items.some(isCall)) {
    return mustAnswer(job, state)
      ? finish({ _tag: "Incomplete", reason: "max_messages" })
      : giveResults(round, totals);
  }
  if (items.some(isAnswer) || outcome.stop) return finish(outcome);
  // An agent that got an empty but completed response would repeat its request for ever.
  if (state.wasEmpty) {
    return fail(
      "The model twice ended its turn with no answer and no tool call.",
      "empty_response",
    );
  }
  job.workarounds.add(EMPTY_ANSWER_RETRY);
  return goOn(round, totals, [...items, noteMessage(NO_ANSWER)], { wasEmpty: true });
};

/** The usual next round, in which the model reads the results of its calls. */
const giveResults = (round: Round, totals: RoundTotals): RoundDecision => {
  const { job, state } = round;
  const known = state.repeats ?? NO_REPEATS;
  const repeats = job.route.repair === false || totals.settled.length === 0
    ? known
    : countRepeats(known, totals.settled);
  const change = { repeats, fruitless: totals.ranTool ? 0 : state.fruitless + 1 };
  if (isRepeating(repeats)) job.workarounds.add(REPEATED_CALLS);

  const isLast = mustAnswer(job, { ...state, ...change, roundsDone: state.roundsDone + 1 });
  const notes = isLast ? [NO_MORE_CALLS] : isRepeating(repeats) ? [REPEAT_NOTE] : [];
  return goOn(round, totals, withResults(totals, notes), change);
};

const askForCall = (round: Round, totals: RoundTotals): RoundDecision => {
  const retries = nextRetry(round);
  if (retries === undefined) {
    const message = "The model made no call to a tool that 'tool_choice' requires, and its " +
      "server does not enforce that setting.";
    return fail(message, "tool_choice_ignored");
  }
  round.job.workarounds.add(FORCED_CALL_RETRY);
  return goOn(round, totals, [...withResults(totals), noteMessage(NO_CALL)], { retries });
};

/** Whether the model tried to make a call, and its server could not read it. */
const hasLostCall = ({ tools }: Round, totals: RoundTotals): boolean => {
  const { outcome, items, hasOutput } = totals;
  if (tools.offered.length === 0 || tools.choice === "none") return false;
  if (outcome._tag === "Completed") return reportsLostCall(outcome) && !items.some(isCall);
  // Before any output, the upstream service has already sent the request again.
  return hasOutput && (reportsLostCall(outcome) || brokeOffInReasoning(totals));
};

/** Once it has begun to stream, Ollama reports a call that it cannot parse only by stopping. */
const brokeOffInReasoning = ({ outcome, items }: RoundTotals): boolean =>
  outcome._tag === "Failed" && outcome.error._tag === "UpstreamError" &&
  outcome.error.status === 502 &&
  items.length > 0 && items.every((item) => item._tag === "Reasoning");

/** None of the round's calls has run, so the model may make them again. */
const askForLostCall = (round: Round, totals: RoundTotals): RoundDecision => {
  const retries = nextRetry(round);
  if (retries === undefined) {
    return totals.outcome._tag === "Failed"
      ? finish(totals.outcome)
      : fail("The model's server said that it made a tool call, but gave none.", "upstream_error");
  }
  round.job.workarounds.add(UNREADABLE_OUTPUT_RETRY);
  const said = totals.items.filter((item) => !isCall(item));
  return goOn(round, totals, [...said, noteMessage(UNREADABLE)], { retries });
};

/** The number of the retry that would follow this round, unless there may be none. */
const nextRetry = ({ job, state: { retries = 0, roundsDone } }: Round): number | undefined =>
  retries < MAX_RETRIES && roundsDone + 1 < job.limits.rounds ? retries + 1 : undefined;

/** Starts another round with `added` in its context, if the response has tokens left. */
const goOn = (
  { job, state }: Round,
  totals: RoundTotals,
  added: ReadonlyArray<Entry>,
  change: Partial<RoundState>,
): RoundDecision => {
  const outputTokens = state.outputTokens + (totals.usage?.output ?? contextTokens(totals.items));
  if (outputTokens >= (job.request.max_output_tokens ?? Infinity)) {
    return finish({ _tag: "Incomplete", reason: "max_output_tokens" });
  }
  const { files, images, fallbacks } = job.route;
  const context = job.media.referToSpooled(
    limitImages(limitFiles(state.context.concat(added), files), images),
  );
  return {
    _tag: "Next",
    state: {
      ...state,
      context,
      ...fallbacks && { added: [...state.added ?? [], ...context.slice(state.context.length)] },
      roundsDone: state.roundsDone + 1,
      toolCalls: state.toolCalls + totals.toolCalls,
      toolHistory: [...state.toolHistory ?? [], toolsUsedIn(added)],
      links: withNewLinks(state.links ?? [], totals),
      outputTokens,
      wasEmpty: false,
      retries: 0,
      ...change,
    },
  };
};

const finish = (outcome: Outcome): RoundDecision => ({ _tag: "Finish", outcome });

const fail = (message: string, code: string): RoundDecision =>
  finish({ _tag: "Failed", error: brokenUpstream(message, code) });

const isCall = (item: ModelItem) => item._tag === "Call";

const isAnswer = (item: ModelItem): boolean =>
  item._tag === "Opaque" || (item._tag === "Message" && /\S/.test(textOf(item.parts)));
