// Decides after each round whether the response goes on.
import { Stream } from "effect";
import {
  awaitsClient,
  type Entry,
  type ModelItem,
  note,
  type Part,
  textOf,
} from "../../domain/conversation/context.ts";
import { limitImages } from "../../domain/conversation/images.ts";
import { contextTokens } from "../../domain/conversation/tokens.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import type { Outcome } from "../../domain/protocols/events.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import type { CompactedEvent, RoundDecision, SettledEvent } from "../events.ts";
import { liftWithEnd } from "../fusion.ts";
import { mustAnswer, type Round } from "../round.ts";

/** What happened in a round. */
interface RoundTotals {
  /** In the model's order. */
  readonly items: Array<ModelItem>;
  /** The model's view of each result, by call id. */
  readonly results: Map<string, ReadonlyArray<Part>>;
  /** The gateway calls that left an item. */
  toolCalls: number;
  ranTool: boolean;
  /** Whether the client has a function to run or an approval to give. */
  awaitsClient: boolean;
  outcome: Outcome;
  usage?: Usage;
}

const ASK_AGAIN: Entry = {
  _tag: "Message",
  role: "user",
  aside: "note",
  parts: [note("Your last turn held no answer and no tool call. Give one or the other now.")],
};

const finish = (outcome: Outcome): RoundDecision => ({ _tag: "Finish", outcome });

/** Ends a round's events with the next round's state, or with the response's outcome. */
export const decide = (
  round: Round,
): <E, R>(events: Stream.Stream<SettledEvent, E, R>) => Stream.Stream<CompactedEvent, E, R> =>
  liftWithEnd<SettledEvent, CompactedEvent>(() => {
    const totals: RoundTotals = {
      items: [],
      results: new Map(),
      toolCalls: 0,
      ranTool: false,
      awaitsClient: false,
      outcome: { _tag: "Completed" },
    };
    return {
      step: (event, out) => {
        out.push(event);
        if (event._tag !== "Delta") addTo(totals, event);
      },
      end: () => [decisionAfter(round, totals)],
    };
  });

const addTo = (totals: RoundTotals, event: SettledEvent): void => {
  switch (event._tag) {
    case "Close":
      totals.items.push(event.item);
      totals.awaitsClient ||= event.item._tag === "Call" ||
        (event.item._tag === "Opaque" && awaitsClient(event.item));
      break;
    case "ApprovalNeeded":
      totals.awaitsClient = true;
      break;
    case "CallReady":
      totals.items.push(event.call);
      break;
    case "CallRefused":
      totals.items.push(event.call);
      totals.results.set(event.call.callId, [note(event.reason)]);
      break;
    case "CallStarted":
      totals.ranTool = true;
      break;
    case "ModelDone":
      totals.outcome = event.outcome;
      totals.usage = event.usage;
      break;
    case "Settled":
      totals.results.set(event.call.callId, event.modelView);
      totals.toolCalls++;
      break;
    default:
      break;
  }
};

const decisionAfter = ({ job, state }: Round, totals: RoundTotals): RoundDecision => {
  const { items, results, outcome } = totals;
  if (outcome._tag !== "Completed" || totals.awaitsClient) return finish(outcome);

  const calls = items.filter((item) => item._tag === "Call");
  const isEmpty = calls.length === 0;
  if (isEmpty && items.some(isAnswer)) return finish(outcome);
  // An agent that got an empty but completed response would repeat its request for ever.
  if (isEmpty && state.wasEmpty) {
    const message = "The model twice ended its turn with no answer and no tool call.";
    return finish({ _tag: "Failed", error: brokenUpstream(message, "empty_response") });
  }
  if (!isEmpty && mustAnswer(job, state)) {
    return finish({ _tag: "Incomplete", reason: "max_messages" });
  }
  const outputTokens = state.outputTokens + (totals.usage?.output ?? contextTokens(items));
  if (outputTokens >= (job.request.max_output_tokens ?? Infinity)) {
    return finish({ _tag: "Incomplete", reason: "max_output_tokens" });
  }

  const resultEntries = calls.map(({ callId }): Entry => ({
    _tag: "Result",
    callId,
    parts: results.get(callId) ?? [note("This call has no result.")],
  }));
  return {
    _tag: "Next",
    state: {
      context: limitImages(
        state.context.concat(isEmpty ? [ASK_AGAIN] : [...items, ...resultEntries]),
        job.route.images,
      ),
      roundsDone: state.roundsDone + 1,
      toolCalls: state.toolCalls + totals.toolCalls,
      outputTokens,
      fruitless: totals.ranTool ? 0 : state.fruitless + (isEmpty ? 0 : 1),
      wasEmpty: isEmpty,
    },
  };
};

const isAnswer = (item: ModelItem): boolean =>
  item._tag === "Opaque" || (item._tag === "Message" && /\S/.test(textOf(item.parts)));
