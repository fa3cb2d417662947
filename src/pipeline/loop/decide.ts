import {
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
import type { RoundDecision } from "../events.ts";
import { mustAnswer, type Round } from "../round.ts";

/** What happened in a round. */
export interface RoundTotals {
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

export const emptyTotals = (): RoundTotals => ({
  items: [],
  results: new Map(),
  toolCalls: 0,
  ranTool: false,
  awaitsClient: false,
  outcome: { _tag: "Completed" },
});

const ASK_AGAIN: Entry = {
  _tag: "Message",
  role: "user",
  aside: "note",
  parts: [note("Your last turn held no answer and no tool call. Give one or the other now.")],
};

const finish = (outcome: Outcome): RoundDecision => ({ _tag: "Finish", outcome });

/** Decides whether the response goes on after a round, and with what. */
export const decide = ({ job, state }: Round, record: RoundTotals): RoundDecision => {
  const { items, results, outcome } = record;
  if (outcome._tag !== "Completed" || record.awaitsClient) return finish(outcome);

  const calls = items.filter((item) => item._tag === "Call");
  const isEmpty = calls.length === 0;
  if (isEmpty && items.some(isAnswer)) return finish(outcome);
  // An empty success would make an agent ask again for ever.
  if (isEmpty && state.wasEmpty) {
    const message = "The model twice ended its turn with no answer and no tool call.";
    return finish({ _tag: "Failed", error: brokenUpstream(message, "empty_response") });
  }
  if (!isEmpty && mustAnswer(job, state)) {
    return finish({ _tag: "Incomplete", reason: "max_messages" });
  }
  const outputTokens = state.outputTokens + (record.usage?.output ?? contextTokens(items));
  if (outputTokens >= (job.request.max_output_tokens ?? Infinity)) {
    return finish({ _tag: "Incomplete", reason: "max_output_tokens" });
  }

  const answers = calls.map(({ callId }): Entry => ({
    _tag: "Result",
    callId,
    parts: results.get(callId) ?? [note("This call has no result.")],
  }));
  return {
    _tag: "Next",
    state: {
      context: limitImages(
        state.context.concat(isEmpty ? [ASK_AGAIN] : [...items, ...answers]),
        job.route.images,
      ),
      roundsDone: state.roundsDone + 1,
      toolCalls: state.toolCalls + record.toolCalls,
      outputTokens,
      fruitless: record.ranTool ? 0 : state.fruitless + (isEmpty ? 0 : 1),
      wasEmpty: isEmpty,
    },
  };
};

const isAnswer = (item: ModelItem): boolean =>
  item._tag === "Opaque" || (item._tag === "Message" && /\S/.test(textOf(item.parts)));
