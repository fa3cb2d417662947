import { hasUnansweredCall, pinnedEntries, splitIntoBlocks } from "./blocks.ts";
import type { ModelContext } from "./context.ts";
import { applyCut, type Cut, removableImages } from "./cut.ts";
import { contextTokens, textOfTokens } from "./tokens.ts";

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
