// Fits a round's context to the model's window, before every model call.
import { Effect } from "effect";
import { layoutOf } from "../../domain/conversation/blocks.ts";
import type { Context } from "../../domain/conversation/context.ts";
import { applyCut, removableImages } from "../../domain/conversation/cut.ts";
import { type Plan, planCompaction, planned, plannedSize } from "../../domain/conversation/plan.ts";
import { planCut } from "../../domain/conversation/plan_cut.ts";
import { contextTokens } from "../../domain/conversation/tokens.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import { compactThreshold } from "../../domain/responses/request.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { type Gauge, Upstream } from "../../services/upstream/upstream.ts";
import type { Shrunk } from "../events.ts";
import type { Job } from "../job.ts";
import { modelRequestOf, type Round, withContext } from "../round.ts";
import { shelveIn } from "../shelf.ts";
import { toCompaction } from "./compaction.ts";
import { summarize } from "./summarize.ts";
import { contextLimit, overflowOf, promptOf, scaled } from "./window.ts";

/** A compaction must save this share of its threshold, or every round would have one for nothing. */
const WORTHWHILE = 1 / 8;

/** A round on its way to the model. */
export interface Attempt {
  readonly round: Round;
  readonly gauge: Gauge;
  /** The cuts made so far. */
  readonly cuts: ReadonlyArray<Shrunk>;
  /** Each time that the server found the prompt too long. */
  readonly refusals: ReadonlyArray<UpstreamError>;
}

const wantsCompaction = ({ onlyCompacts, request }: Job) =>
  onlyCompacts || compactThreshold(request) !== undefined;

const mayDrop = (job: Job) => job.whenFull !== "refuse" || wantsCompaction(job);

/** A scale was learnt from other prompts. If it leaves this one no hope, the server is the judge. */
export const withDoubt = (round: Round, gauge: Gauge): Gauge => {
  const request = modelRequestOf(round);
  const { context } = request;
  const overflows = (context: Context) => overflowOf(request, context, gauge, true) !== undefined;
  if (gauge.scale <= 1 || !overflows(context)) return gauge;
  const plan = planCut(context, contextLimit(request, gauge), mayDrop(round.job));
  return overflows(planned(context, plan)) ? { ...gauge, scale: 1 } : gauge;
};

/** The plan that an attempt needs, if any. Nothing is asked of the model for a hopeless one. */
export const planFor = Effect.fnUntraced(function* (
  { round, gauge, refusals }: Attempt,
): Effect.fn.Return<Plan | undefined, GatewayError, Upstream> {
  const { job, state: { context } } = round;
  const request = modelRequestOf(round);
  const limit = contextLimit(request, gauge);
  const asked = askedPlan(round, gauge, limit);
  if (contextTokens(asked ? planned(context, asked) : context) <= limit) return asked;

  const plan = asked ?? planCut(context, limit, mayDrop(job));
  const result = planned(context, plan);
  const shrinks = contextTokens(result) < contextTokens(context);
  const refusal = shrinks ? undefined : refusals.at(-1);
  const window = yield* (yield* Upstream).window(job);
  const overflow = overflowOf(request, result, { ...gauge, window }, refusal !== undefined);
  if (overflow) return yield* overflow;
  if (refusal && overflowOf(request, result, gauge, true)) return yield* refusal;
  return shrinks || job.onlyCompacts ? plan : undefined;
});

/** The compaction that the request asks for, if it is due. */
const askedPlan = (round: Round, gauge: Gauge, limit: number): Plan | undefined => {
  const { job, state: { context } } = round;
  if (job.onlyCompacts) return planCompaction(context, limit, false);
  const threshold = compactThreshold(job.request);
  if (threshold === undefined || scaled(promptOf(modelRequestOf(round)), gauge) < threshold) {
    return undefined;
  }
  const plan = planCompaction(context, limit, true);
  const size = plannedSize(context, plan);
  const gain = (contextTokens(context) - size) * gauge.scale;
  return size <= limit && gain >= threshold * WORTHWHILE ? plan : undefined;
};

export const carryOut = Effect.fnUntraced(function* (
  attempt: Attempt,
  plan: Plan,
): Effect.fn.Return<Attempt, GatewayError, Upstream | ImageBudget | MediaSpool> {
  const { round, round: { job } } = attempt;
  const { summary, usage, gauge } = yield* summaryFor(attempt, plan);
  const cut = { ...plan.cut, summary };
  const context = applyCut(round.state.context, cut, shelveIn(job));
  const kept = plan.drop && wantsCompaction(job)
    ? yield* toCompaction(job, context)
    // A replayed history may show more images at this point, if fewer come before them.
    : { contents: { ...cut, images: removableImages(context).length }, media: [] };
  const cuts = [...attempt.cuts, { _tag: "Shrunk", ...kept, usage } as const];
  return { ...attempt, round: withContext(round, context), gauge, cuts };
});

const summaryFor = Effect.fnUntraced(function* ({ round, gauge }: Attempt, { drop }: Plan) {
  const { job, state } = round;
  if (drop === undefined || layoutOf(state.context).blocks.length <= drop.keep) {
    return { summary: undefined, usage: NO_USAGE, gauge };
  }
  const written = drop.size > 0 && (job.whenFull === "summarize" || wantsCompaction(job))
    ? yield* summarize(round, drop, gauge)
    : { summary: { text: "", lossy: true }, usage: NO_USAGE, gauge };
  return { ...written, summary: { ...written.summary, keep: drop.keep } };
});
