import type { Stream } from "effect";
import { modelView } from "../../domain/tools/model_view.ts";
import type { BudgetedEvent, SettledEvent } from "../events.ts";
import { lift } from "../fusion.ts";
import { type Round, textBudgetOf } from "../round.ts";

/** Adds to each result the model's view of it: its text within the budget, and its images. */
export const compact = (
  round: Round,
): <E, R>(events: Stream.Stream<BudgetedEvent, E, R>) => Stream.Stream<SettledEvent, E, R> =>
  lift(() => {
    const limits = { text: textBudgetOf(round), images: round.job.route.images.maxCount };
    return (event: BudgetedEvent, out: Array<SettledEvent>) => {
      if (event._tag !== "Budgeted") return void out.push(event);
      out.push({ ...event, _tag: "Settled", modelView: modelView(event.result, limits) });
      event.release?.();
    };
  });
