// Fits a round's context to the model's window, before every model call.
import { Effect } from "effect";
import type { Context } from "../../domain/context.ts";
import type { GatewayError, RequestError } from "../../domain/errors.ts";
import { applyCut, removableImages } from "../../domain/fitting/cut.ts";
import { layoutOf } from "../../domain/fitting/layout.ts";
import {
  type Plan,
  planCompaction,
  planCut,
  planned,
  plannedSize,
} from "../../domain/fitting/plan.ts";
import { contextTokens } from "../../domain/tokens.ts";
import { NO_USAGE } from "../../domain/usage.ts";
import { compactThreshold } from "../../domain/wire/request.ts";
import type { ImageBudget } from "../../services/images/image_budget.ts";
import type { MediaSpool } from "../../services/spool/media_spool.ts";
import type { Gauge, Upstream } from "../../services/upstream/upstream.ts";
import type { Shrunk } from "../events.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { shelveIn } from "../shelf.ts";
import { toCompaction } from "./compaction.ts";
import { contextLimit, overflowOf, promptOf, scaled } from "./room.ts";
import { summarize } from "./summarize.ts";

/** What is known of the window. It is `sure` once the server has refused a prompt. */
export interface Measure {
  readonly gauge: Gauge;
  readonly sure: boolean;
}

/** The plan that a round needs, if any. Nothing is asked of the model for a hopeless one. */
export const planFor = (
  round: Round,
  { gauge, sure }: Measure,
): Effect.Effect<Plan | undefined, RequestError> => {
  const { job, state: { context } } = round;
  const request = modelRequestOf(round);
  const limit = contextLimit(request, gauge);
  if (job.onlyCompacts) return Effect.succeed(planCompaction(context, limit, false));

  const threshold = compactThreshold(job.request);
  if (threshold !== undefined && scaled(promptOf(request), gauge) >= threshold) {
    const plan = planCompaction(context, limit, true);
    // If the bulk is in what must stay, every round would be compacted again for nothing.
    const gain = contextTokens(context) - plannedSize(context, plan);
    const isWorthwhile = gain * gauge.scale >= threshold / 8;
    if (isWorthwhile && plannedSize(context, plan) <= limit) return Effect.succeed(plan);
  }
  if (limit === Infinity || contextTokens(context) <= limit) return Effect.succeed(undefined);

  const plan = planCut(context, limit, job.whenFull !== "refuse");
  const result = planned(context, plan);
  const overflow = overflowOf(request, result, gauge, sure);
  if (overflow) return Effect.fail(overflow);
  return Effect.succeed(contextTokens(result) < contextTokens(context) ? plan : undefined);
};

export interface Fitted {
  readonly context: Context;
  /** Has `emit` remember the cut, so that later turns start from it. */
  readonly event: Shrunk;
}

export const carryOut = (
  round: Round,
  { cut: planned, drop }: Plan,
  gauge: Gauge,
): Effect.Effect<Fitted, GatewayError, Upstream | ImageBudget | MediaSpool> =>
  Effect.gen(function* () {
    const { job, state } = round;
    const isAsked = job.onlyCompacts || compactThreshold(job.request) !== undefined;
    const dropsAny = drop !== undefined && layoutOf(state.context).blocks.length > drop.keep;
    const { summary, usage } =
      dropsAny && drop.size > 0 && (isAsked || job.whenFull === "summarize")
        ? yield* summarize(round, drop, gauge)
        : { summary: { text: "", lossy: true }, usage: NO_USAGE };
    const cut = { ...planned, summary: dropsAny ? { ...summary, keep: drop.keep } : undefined };
    const context = applyCut(state.context, cut, shelveIn(job));
    // A replayed history may show more images at this point, if fewer come before them.
    const contents = { ...cut, images: removableImages(context).length };
    const kept = isAsked && drop ? yield* toCompaction(job, context) : { contents, media: [] };
    return { context, event: { _tag: "Shrunk", ...kept, usage } };
  });
