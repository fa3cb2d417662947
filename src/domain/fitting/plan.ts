// Decides what to cut. Every cut costs the server its cached prefix, so each goes well past what is
// needed, and the next is many requests away.
import type { Context } from "../context.ts";
import { imagesOf } from "../image_count.ts";
import { contextTokens, mediaTokens, textOfTokens } from "../tokens.ts";
import { applyCut, type Cut, gatewayResults, removableImages } from "./cut.ts";
import { essentials, hasUnansweredCall, layoutOf } from "./layout.ts";

// Shares of the room that the instructions and the user's latest message leave.
/** Below this, the next and harsher step is not taken. */
const ENOUGH = 0.75;
const AFTER_CLEARING = 0.5;
const NEWEST_TURNS = 0.15;
const SUMMARY = 0.15;

const LONGEST_SUMMARY = 2000;
const SHORTEST_RESULT = 256;

/** A cut whose summary is yet to be written. */
export interface Plan {
  readonly cut: Cut;
  /** How many of the newest blocks stay, and the tokens that the summary of the rest may take. */
  readonly drop?: { readonly keep: number; readonly size: number };
}

/** The most tokens that a context can take once a plan has been carried out. */
export const plannedSize = (context: Context, plan: Plan): number =>
  contextTokens(planned(context, plan));

export const planned = (context: Context, { cut, drop }: Plan): Context => {
  const summary = drop && { text: textOfTokens(drop.size), lossy: true, keep: drop.keep };
  return applyCut(context, { ...cut, summary }, () => "text_".padEnd(29, "0"));
};

/**
 * How to bring a context within `limit` tokens: images go first, then the results of gateway tools,
 * and then, if it `mayDrop` them, whole turns. The newest round is touched only if it must be.
 */
export const planCut = (context: Context, limit: number, mayDrop: boolean): Plan => {
  const layout = layoutOf(context);
  const fixed = contextTokens(essentials(layout));
  const spare = Math.max(limit - fixed, 0);
  const newest = layout.blocks.slice(-1).filter((block) => block !== layout.latest).flat();
  const exceeds = (plan: Plan, share: number) => plannedSize(context, plan) > fixed + spare * share;
  const withCut = (plan: Plan, change: Partial<Cut>) => ({
    ...plan,
    cut: { ...plan.cut, ...change },
  });
  const halveImages = (from: Plan, least: number, needed: (plan: Plan) => boolean) => {
    let plan = from;
    while (plan.cut.images > least && needed(plan)) {
      plan = withCut(plan, { images: Math.max(plan.cut.images >> 1, least) });
    }
    return plan;
  };

  let plan: Plan = { cut: { _tag: "Cut", images: removableImages(context).length } };
  plan = halveImages(plan, newest.flatMap(imagesOf).length, (plan) => exceeds(plan, ENOUGH));
  if (!exceeds(plan, ENOUGH)) return plan;

  const results = mostThatFit(
    gatewayResults(newest).length,
    gatewayResults(context).length,
    (results) => !exceeds(withCut(plan, { results }), AFTER_CLEARING),
  );
  plan = withCut(plan, { results });
  if (!exceeds(plan, ENOUGH)) return plan;

  const size = Math.min(Math.floor(spare * SUMMARY), LONGEST_SUMMARY);
  if (mayDrop) {
    const keep = mostThatFit(
      1,
      layout.blocks.length,
      (keep) => !exceeds({ ...plan, drop: { keep, size: 0 } }, NEWEST_TURNS),
    );
    const dropping = { ...plan, drop: { keep, size } };
    const gain = plannedSize(context, plan) - plannedSize(context, dropping);
    if (gain > (exceeds(plan, 1) ? 0 : size)) plan = dropping;
  }

  const imagesCrowdOutText = (plan: Plan) =>
    exceeds(plan, 1) && mediaTokens(planned(context, plan)) > spare / 2;
  plan = halveImages(plan, 0, imagesCrowdOutText);
  const longest = textOfTokens(spare).length;
  for (let bytes = longest; bytes >= SHORTEST_RESULT && exceeds(plan, 1); bytes >>= 1) {
    plan = withCut(plan, { resultSize: bytes });
  }
  plan = halveImages(plan, 0, (plan) => exceeds(plan, 1));
  if (!mayDrop || !exceeds(plan, 1)) return plan;

  const keep = hasUnansweredCall(newest) ? 1 : 0;
  const lastResorts = [size, 0].map((size) => ({ ...plan, drop: { keep, size } }));
  return lastResorts.find((resort) => !exceeds(resort, 1)) ??
    [plan, ...lastResorts].reduce((a, b) =>
      plannedSize(context, b) < plannedSize(context, a) ? b : a
    );
};

/**
 * A plan to summarise all that can be, for a request that asks for that. It keeps a round that is
 * `underway`, and one that awaits the client.
 */
export const planCompaction = (context: Context, limit: number, underway: boolean): Plan => {
  const layout = layoutOf(context);
  const spare = limit - contextTokens(essentials(layout));
  const size = Math.min(
    spare * SUMMARY,
    Math.max(contextTokens(context) / 4, 256),
    LONGEST_SUMMARY,
  );
  const keep = underway || hasUnansweredCall(layout.blocks.at(-1) ?? []) ? 1 : 0;
  return {
    cut: { _tag: "Cut", images: removableImages(context).length },
    drop: { keep, size: Math.max(Math.floor(size), 0) },
  };
};

/** The largest number in a range that fits, or the least if none does. */
const mostThatFit = (least: number, most: number, fits: (count: number) => boolean): number => {
  let [low, high] = [least, most];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
};
