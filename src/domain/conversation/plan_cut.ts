// Decides what to cut. Every cut costs the server its cached prefix, so each goes well past what is
// needed, and the next is many requests away.
import { essentials, hasUnansweredCall, layoutOf } from "./blocks.ts";
import type { Context } from "./context.ts";
import { type Cut, gatewayResults, ownText } from "./cut.ts";
import { imagesOf } from "./images.ts";
import { cutNothing, type Plan, planned, plannedSize, summarySize } from "./plan.ts";
import { contextTokens, mediaTokens, textOfTokens } from "./tokens.ts";

// Shares of the spare room.
const ALL = 1;
const ENOUGH = 0.75;
const AFTER_CLEARING = 0.5;
const NEWEST_TURNS = 0.15;

const SHORTEST_RESULT = 256;
/** A model that loses its last round may repeat its calls, which so few tokens are not worth. */
const SMALL_ROUND = 128;

interface Task {
  readonly context: Context;
  /** The last round, which the model has yet to read. */
  readonly newest: Context;
  /** The tokens that the instructions and the user's latest message leave. */
  readonly spare: number;
  /** Whether what the client itself has sent may be lost. */
  readonly mayDrop: boolean;
  readonly fits: (plan: Plan, share: number) => boolean;
}

type Step = (plan: Plan, task: Task) => Plan;

/** How to bring a context within `limit` tokens, or as near to that as can be. */
export const planCut = (context: Context, limit: number, mayDrop: boolean): Plan => {
  const layout = layoutOf(context);
  const fixed = contextTokens(essentials(layout));
  const spare = Math.max(limit - fixed, 0);
  const task: Task = {
    context,
    newest: layout.blocks.slice(-1).filter((block) => block !== layout.latest).flat(),
    spare,
    mayDrop,
    fits: (plan, share) => plannedSize(context, plan) <= fixed + spare * share,
  };
  return STEPS.reduce(
    (plan, [step, share]) => task.fits(plan, share) ? plan : step(plan, task),
    cutNothing(context),
  );
};

const removeOldImages: Step = (plan, { newest, fits }) =>
  halveImages(plan, newest.flatMap(imagesOf).length, (fewer) => fits(fewer, ENOUGH));

const clearOldResults: Step = (plan, { context, newest, fits }) =>
  mostThatFit(
    [gatewayResults(newest).length, gatewayResults(context).length],
    (results) => withCut(plan, { results }),
    (cleared) => fits(cleared, AFTER_CLEARING),
  );

const dropOldTurns: Step = (plan, { context, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const size = summarySize(spare);
  const dropping = mostThatFit(
    [1, layoutOf(context).blocks.length],
    (keep) => ({ ...plan, drop: { keep, size } }),
    (shorter) => fits(shorter, NEWEST_TURNS + size / Math.max(spare, 1)),
  );
  // A model call is not worth a small gain, unless the context must have it.
  const gain = plannedSize(context, plan) - plannedSize(context, dropping);
  return gain > (fits(plan, ALL) ? size : 0) ? dropping : plan;
};

const leaveHalfToText: Step = (plan, { context, spare, fits }) =>
  halveImages(
    plan,
    0,
    (fewer) => fits(fewer, ALL) || mediaTokens(planned(context, fewer)) <= spare / 2,
  );

const shortenResults: Step = (plan, { context, spare, mayDrop, fits }) => {
  const shortest = Math.max(SHORTEST_RESULT, mayDrop ? 0 : longestClientResult(context));
  return mostThatFit(
    [shortest, textOfTokens(spare).length],
    (resultSize) => withCut(plan, { resultSize }),
    (shorter) => fits(shorter, ALL),
  );
};

const removeNewImages: Step = (plan, { fits }) => halveImages(plan, 0, (fewer) => fits(fewer, ALL));

const dropNewestRound: Step = (plan, { context, newest, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const keep = hasUnansweredCall(newest) ? 1 : 0;
  const summarised = { ...plan, drop: { keep, size: summarySize(spare) } };
  if (fits(summarised, ALL)) return summarised;
  const bare = { ...plan, drop: { keep, size: 0 } };
  const gain = plannedSize(context, plan) - plannedSize(context, bare);
  return fits(bare, ALL) || gain > SMALL_ROUND ? bare : plan;
};

/** From mild to harsh. Each is taken only if the plan so far is over its share. */
const STEPS: ReadonlyArray<readonly [Step, share: number]> = [
  [removeOldImages, ENOUGH],
  [clearOldResults, ENOUGH],
  [dropOldTurns, ENOUGH],
  [leaveHalfToText, ALL],
  [shortenResults, ALL],
  [removeNewImages, ALL],
  [dropNewestRound, ALL],
];

const withCut = (plan: Plan, change: Partial<Cut>): Plan => ({
  ...plan,
  cut: { ...plan.cut, ...change },
});

const halveImages = (plan: Plan, least: number, isEnough: (plan: Plan) => boolean): Plan => {
  const { images } = plan.cut;
  if (images <= least || isEnough(plan)) return plan;
  return halveImages(withCut(plan, { images: Math.max(images >> 1, least) }), least, isEnough);
};

/** The plan for the largest number in a range that fits, or for the least if none does. */
const mostThatFit = (
  [least, most]: readonly [number, number],
  planOf: (count: number) => Plan,
  fits: (plan: Plan) => boolean,
): Plan => {
  if (least >= most) return planOf(least);
  const middle = Math.ceil((least + most) / 2);
  return mostThatFit(fits(planOf(middle)) ? [middle, most] : [least, middle - 1], planOf, fits);
};

const longestClientResult = (context: Context): number => {
  const own = new Set(gatewayResults(context));
  return context.filter((entry) => entry._tag === "Result").filter((result) => !own.has(result))
    .reduce((longest, result) => Math.max(longest, Buffer.byteLength(ownText(result))), 0);
};
