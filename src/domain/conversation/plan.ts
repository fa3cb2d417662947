import { essentials, hasUnansweredCall, layoutOf } from "./blocks.ts";
import type { Context } from "./context.ts";
import { applyCut, type Cut, removableImages } from "./cut.ts";
import { contextTokens, textOfTokens } from "./tokens.ts";

/** Of the room that the instructions and the user's latest message leave. */
const SUMMARY_SHARE = 0.125;
const LONGEST_SUMMARY = 2000;
/** Even a short conversation may have this much said of it. */
const SHORT_SUMMARY = 256;

const ANY_ID = "text_".padEnd(29, "0");

/** The older turns give way to a summary. */
export interface Drop {
  /** How many of the newest blocks stay. */
  readonly keep: number;
  /** The tokens that the summary may take. */
  readonly size: number;
}

/** A cut whose summary is yet to be written. */
export interface Plan {
  readonly cut: Cut;
  readonly drop?: Drop;
}

export const cutNothing = (context: Context): Plan => ({
  cut: { _tag: "Cut", images: removableImages(context).length },
});

/** The largest context that a plan can leave. */
export const planned = (context: Context, { cut, drop }: Plan): Context => {
  const summary = drop && { text: textOfTokens(drop.size), lossy: true, keep: drop.keep };
  return applyCut(context, { ...cut, summary }, () => ANY_ID);
};

export const plannedSize = (context: Context, plan: Plan): number =>
  contextTokens(planned(context, plan));

export const summarySize = (spare: number): number =>
  Math.floor(Math.min(Math.max(spare, 0) * SUMMARY_SHARE, LONGEST_SUMMARY));

/**
 * A plan to summarise all that can be, for a request that asks for that. It keeps a round that is
 * `underway`, and one that awaits the client.
 */
export const planCompaction = (context: Context, limit: number, underway: boolean): Plan => {
  const layout = layoutOf(context);
  const size = Math.min(
    summarySize(limit - contextTokens(essentials(layout))),
    Math.max(Math.floor(contextTokens(context) / 4), SHORT_SUMMARY),
  );
  const keep = underway || hasUnansweredCall(layout.blocks.at(-1) ?? []) ? 1 : 0;
  return { ...cutNothing(context), drop: { keep, size } };
};
