import { Channel, type Stream } from "effect";
import { awaitsClient, note } from "../../domain/conversation/context.ts";
import { modelView, type ViewLimits } from "../../domain/tools/views.ts";
import type { BudgetedEvent, CompactedEvent } from "../events.ts";
import { feed, fusable } from "../fusion.ts";
import { decide, emptyTotals, type RoundTotals } from "../loop/decide.ts";
import type { Round } from "../round.ts";

/**
 * Turns each result into what the model will see, and ends the round with a verdict: the next
 * round's context, or the response's outcome.
 */
export const compact =
  (round: Round) =>
  <E, R>(events: Stream.Stream<BudgetedEvent, E, R>): Stream.Stream<CompactedEvent, E, R> =>
    fusable((next) => {
      const record = emptyTotals();
      const limits = { text: round.job.textBudget, images: round.job.route.images.maxCount };
      return Channel.flatMap(
        feed(events, (batch) => next(batch.map((event) => take(record, event, limits)))),
        () => next([decide(round, record)]),
      );
    });

const take = (record: RoundTotals, event: BudgetedEvent, limits: ViewLimits): CompactedEvent => {
  switch (event._tag) {
    case "Close":
      record.items.push(event.item);
      record.awaitsClient ||= event.item._tag === "Call" ||
        (event.item._tag === "Opaque" && awaitsClient(event.item));
      return event;
    case "ApprovalNeeded":
      record.awaitsClient = true;
      return event;
    case "CallReady":
      record.items.push(event.call);
      return event;
    case "CallRefused":
      record.items.push(event.call);
      record.results.set(event.call.callId, [note(event.reason)]);
      return event;
    case "CallStarted":
      record.ranTool = true;
      return event;
    case "ModelDone":
      record.outcome = event.outcome;
      record.usage = event.usage;
      return event;
    case "Budgeted": {
      const view = modelView(event.result, limits);
      record.results.set(event.call.callId, view);
      record.toolCalls++;
      return { ...event, _tag: "Settled", modelView: view };
    }
    case "Open":
    case "Delta":
    case "CallOpened":
    case "Preview":
      return event;
  }
};
