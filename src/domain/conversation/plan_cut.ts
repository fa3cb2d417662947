import { hasUnansweredCall, pinnedEntries, splitIntoBlocks } from "./blocks.ts";
import type { ModelContext } from "./context.ts";
import {
  applyCut,
  type Cut,
  gatewayResults,
  removableImages,
  textWithoutImageNotes,
} from "./cut.ts";
import { imagesOf } from "./images.ts";
import { contextTokens, mediaTokens, textOfTokens } from "./tokens.ts";

/** Of the room that the instructions and the user's latest message leave. */
const SUMMARY_SHARE = 0.125;
const LONGEST_SUMMARY = 2000;
/** Even a short conversation may have this much said of it. */
const SHORT_SUMMARY = 256;

const ANY_ID = "text_".padEnd(29, "0");

/** The older turns give way to a summary. */
export interface SummaryPlan {
  /** How many of the newest blocks stay. */
  readonly keep: number;
  /** The tokens that the summary may take. */
  readonly size: number;
}

/** A cut whose summary is yet to be written. */
export interface CutPlan {
  readonly cut: Cut;
  readonly drop?: SummaryPlan;
}

export const cutNothing = (context: ModelContext): CutPlan => ({
  cut: { _tag: "Cut", images: removableImages(context).length },
});

/** The largest context that a plan can leave. */
export const previewPlan = (context: ModelContext, { cut, drop }: CutPlan): ModelContext => {
  const summary = drop && { text: textOfTokens(drop.size), lossy: true, keep: drop.keep };
  return applyCut(context, { ...cut, summary }, () => ANY_ID);
};

export const plannedSize = (context: ModelContext, plan: CutPlan): number =>
  contextTokens(previewPlan(context, plan));

export const summarySize = (spare: number): number =>
  Math.floor(Math.min(Math.max(spare, 0) * SUMMARY_SHARE, LONGEST_SUMMARY));

/**
 * A plan to summarise all that can be, for a request that asks for that. It keeps a round that is
 * `underway`, and one that awaits the client.
 */
export const planCompaction = (
  context: ModelContext,
  limit: number,
  underway: boolean,
): CutPlan => {
  const layout = splitIntoBlocks(context);
  const size = Math.min(
    summarySize(limit - contextTokens(pinnedEntries(layout))),
    Math.max(Math.floor(contextTokens(context) / 4), SHORT_SUMMARY),
  );
  const keep = underway || hasUnansweredCall(layout.blocks.at(-1) ?? []) ? 1 : 0;
  return { ...cutNothing(context), drop: { keep, size } };
};

// Decides what to cut. Every cut costs the server its cached prefix, so each goes well past what is
// needed, and the next is many requests away.

// Shares of the spare room.
const ALL = 1;
const ENOUGH = 0.75;
const AFTER_CLEARING = 0.5;
const NEWEST_TURNS = 0.15;

const SHORTEST_RESULT = 256;
/** A model that loses its last round may repeat its calls, which so few tokens are not worth. */
const SMALL_ROUND = 128;

interface CutInput {
  readonly context: ModelContext;
  /** The last round, which the model has yet to read. */
  readonly newest: ModelContext;
  /** The tokens that the instructions and the user's latest message leave. */
  readonly spare: number;
  /** Whether what the client itself has sent may be lost. */
  readonly mayDrop: boolean;
  readonly fits: (plan: CutPlan, share: number) => boolean;
}

type Strategy = (plan: CutPlan, task: CutInput) => CutPlan;

/** How to bring a context within `limit` tokens, or as near to that as can be. */
export const planCut = (context: ModelContext, limit: number, mayDrop: boolean): CutPlan => {
  const layout = splitIntoBlocks(context);
  const fixed = contextTokens(pinnedEntries(layout));
  const spare = Math.max(limit - fixed, 0);
  const task: CutInput = {
    context,
    newest: layout.blocks.slice(-1).filter((block) => block !== layout.latest).flat(),
    spare,
    mayDrop,
    fits: (plan, share) => plannedSize(context, plan) <= fixed + spare * share,
  };
  return STRATEGIES.reduce(
    (plan, [step, share]) => task.fits(plan, share) ? plan : step(plan, task),
    cutNothing(context),
  );
};

const removeOldImages: Strategy = (plan, { newest, fits }) =>
  halveImages(plan, newest.flatMap(imagesOf).length, (fewer) => fits(fewer, ENOUGH));

const clearOldResults: Strategy = (plan, { context, newest, fits }) =>
  mostThatFit(
    [gatewayResults(newest).length, gatewayResults(context).length],
    (results) => withCut(plan, { results }),
    (cleared) => fits(cleared, AFTER_CLEARING),
  );

const dropOldTurns: Strategy = (plan, { context, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const size = summarySize(spare);
  const dropping = mostThatFit(
    [1, splitIntoBlocks(context).blocks.length],
    (keep) => ({ ...plan, drop: { keep, size } }),
    (shorter) => fits(shorter, NEWEST_TURNS + size / Math.max(spare, 1)),
  );
  // A model call is not worth a small gain, unless the context must have it.
  const gain = plannedSize(context, plan) - plannedSize(context, dropping);
  return gain > (fits(plan, ALL) ? size : 0) ? dropping : plan;
};

const leaveHalfToText: Strategy = (plan, { context, spare, fits }) =>
  halveImages(
    plan,
    0,
    (fewer) => fits(fewer, ALL) || mediaTokens(previewPlan(context, fewer)) <= spare / 2,
  );

const shortenResults: Strategy = (plan, { context, spare, mayDrop, fits }) => {
  const shortest = Math.max(SHORTEST_RESULT, mayDrop ? 0 : longestClientResult(context));
  return mostThatFit(
    [shortest, textOfTokens(spare).length],
    (resultSize) => withCut(plan, { resultSize }),
    (shorter) => fits(shorter, ALL),
  );
};

const removeNewImages: Strategy = (plan, { fits }) =>
  halveImages(plan, 0, (fewer) => fits(fewer, ALL));

const dropNewestRound: Strategy = (plan, { context, newest, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const keep = hasUnansweredCall(newest) ? 1 : 0;
  const summarised = { ...plan, drop: { keep, size: summarySize(spare) } };
  if (fits(summarised, ALL)) return summarised;
  const bare = { ...plan, drop: { keep, size: 0 } };
  const gain = plannedSize(context, plan) - plannedSize(context, bare);
  return fits(bare, ALL) || gain > SMALL_ROUND ? bare : plan;
};

/** From mild to harsh. Each is taken only if the plan so far is over its share. */
const STRATEGIES: ReadonlyArray<readonly [Strategy, share: number]> = [
  [removeOldImages, ENOUGH],
  [clearOldResults, ENOUGH],
  [dropOldTurns, ENOUGH],
  [leaveHalfToText, ALL],
  [shortenResults, ALL],
  [removeNewImages, ALL],
  [dropNewestRound, ALL],
];

const withCut = (plan: CutPlan, change: Partial<Cut>): CutPlan => ({
  ...plan,
  cut: { ...plan.cut, ...change },
});

const halveImages = (
  plan: CutPlan,
  least: number,
  isEnough: (plan: CutPlan) => boolean,
): CutPlan => {
  const { images } = plan.cut;
  if (images <= least || isEnough(plan)) return plan;
  return halveImages(withCut(plan, { images: Math.max(images >> 1, least) }), least, isEnough);
};

/** The plan for the largest number in a range that fits, or for the least if none does. */
const mostThatFit = (
  [least, most]: readonly [number, number],
  planOf: (count: number) => CutPlan,
  fits: (plan: CutPlan) => boolean,
): CutPlan => {
  if (least >= most) return planOf(least);
  const middle = Math.ceil((least + most) / 2);
  return mostThatFit(fits(planOf(middle)) ? [middle, most] : [least, middle - 1], planOf, fits);
};

const longestClientResult = (context: ModelContext): number => {
  const own = new Set(gatewayResults(context));
  return context.filter((entry) => entry._tag === "Result").filter((result) => !own.has(result))
    .reduce(
      (longest, result) => Math.max(longest, Buffer.byteLength(textWithoutImageNotes(result))),
      0,
    );
};
