// Decides what to cut from a context that is too long. A cut invalidates the server's prompt cache,
// so each one frees much more than is needed, and the next is many requests away.
import { Array } from "effect";
import { hasUnansweredCall, pinnedEntries, splitIntoBlocks, unreadBlocks } from "./blocks.ts";
import type { ModelContext } from "./context.ts";
import { applyCut, type Cut, gatewayResults, textWithoutImageNotes } from "./cut.ts";
import {
  documentsIn,
  hasDocuments,
  MIN_DOCUMENT_SIZE,
  shortenDocuments,
  withShortestDocuments,
} from "./documents.ts";
import { imagesOf, removableImages } from "./images.ts";
import { textOfTokens } from "./text_tokens.ts";
import { contextTokens, mediaTokens } from "./tokens.ts";

/** A cut whose summary is yet to be written. */
export interface CutPlan {
  readonly cut: Cut;
  readonly drop?: SummaryPlan;
}

/** A plan to replace the older turns with a summary. */
export interface SummaryPlan {
  /** How many of the newest blocks stay. */
  readonly keep: number;
  /** The tokens that the summary may take. */
  readonly size: number;
}

// Shares of the spare room, which is what the instructions and the user's latest message leave.
const FULL_SHARE = 1;
const TARGET_SHARE = 0.75;
const SHARE_AFTER_CLEARING = 0.5;
const NEWEST_DOCUMENTS_SHARE = 0.5;
const NEWEST_TURNS_SHARE = 0.15;
const SUMMARY_SHARE = 0.125;

const MAX_SUMMARY_TOKENS = 2000;
/** The summary of even a short conversation may be this long. */
const SHORT_SUMMARY_TOKENS = 256;
const MIN_RESULT_SIZE = 256;
/** A model that loses its last round may repeat its calls, so a round this small is kept. */
const SMALL_ROUND_TOKENS = 128;

/** As long as the id of a truncated text, so that a preview has the right size. */
const PLACEHOLDER_ID = "text_".padEnd(29, "0");

/** How to bring a context within `limit` tokens, or as near to that as can be. */
export const planCut = (context: ModelContext, limit: number, mayDrop: boolean): CutPlan => {
  const first = planDocuments(context, limit);
  const split = splitIntoBlocks(context);
  const fixed = pinnedTokens(shortenDocuments(context, first.cut.documents));
  const spare = Math.max(limit - fixed, 0);
  const unread = unreadBlocks(split);
  const input: CutInput = {
    context,
    newest: unread.filter((block) => block !== split.latest).flat(),
    unread: unread.length,
    spare,
    mayDrop,
    fits: (plan, share) => plannedSize(context, plan) <= fixed + spare * share,
  };
  return STRATEGIES.reduce(
    (plan, [strategy, share]) => input.fits(plan, share) ? plan : strategy(plan, input),
    first,
  );
};

const pinnedTokens = (context: ModelContext): number =>
  contextTokens(pinnedEntries(splitIntoBlocks(context)));

/** The tokens that no cut can save. */
export const fixedTokens = (context: ModelContext): number =>
  contextTokens(withShortestDocuments(pinnedEntries(splitIntoBlocks(context))));

/** Documents give way first, since the model can read them again. The newest keep half the room. */
const planDocuments = (context: ModelContext, limit: number): CutPlan => {
  const nothing = cutNothing(context);
  if (!hasDocuments(context) || contextTokens(context) <= limit) return nothing;
  const fixed = fixedTokens(context);
  const spare = Math.max(limit - fixed, 0);
  const fits = (plan: CutPlan) => plannedSize(context, plan) <= fixed + spare * TARGET_SHARE;
  const earlier = largestThatFits(
    documentSizes(spare),
    (earlier) => withCut(nothing, { documents: { earlier } }),
    fits,
  );
  if (fits(earlier)) return earlier;
  const least = plannedSize(context, withNewestDocuments(nothing, MIN_DOCUMENT_SIZE));
  return largestThatFits(
    documentSizes(spare),
    (size) => withNewestDocuments(nothing, size),
    (plan) => fits(plan) || plannedSize(context, plan) - least <= spare * NEWEST_DOCUMENTS_SHARE,
  );
};

/** No token takes more bytes than this, even where a picture is counted as text. */
const MAX_BYTES_PER_TOKEN = 32;

const documentSizes = (spare: number) => [MIN_DOCUMENT_SIZE, spare * MAX_BYTES_PER_TOKEN] as const;

const withNewestDocuments = (plan: CutPlan, newest: number): CutPlan =>
  withCut(plan, { documents: { earlier: MIN_DOCUMENT_SIZE, newest } });

/**
 * Plans to summarise as much as possible, for a request that asks for compaction. It keeps the last
 * round if the response is `midway`, or if the client has yet to answer one of its calls.
 */
export const planCompaction = (context: ModelContext, limit: number, midway: boolean): CutPlan => {
  const split = splitIntoBlocks(context);
  const first = planDocuments(context, limit);
  const size = Math.min(
    summarySize(limit - pinnedTokens(shortenDocuments(context, first.cut.documents))),
    Math.max(Math.floor(contextTokens(context) / 4), SHORT_SUMMARY_TOKENS),
  );
  const keep = midway || hasUnansweredCall(split.blocks.at(-1) ?? []) ? 1 : 0;
  return { ...first, drop: { keep, size } };
};

/** The context that a plan would leave, if its summary took all the room that it may. */
export const previewPlan = (context: ModelContext, { cut, drop }: CutPlan): ModelContext => {
  const summary = drop &&
    { text: textOfTokens(drop.size), lossy: true, ...whatStays(context, drop) };
  return applyCut(context, { ...cut, summary }, () => PLACEHOLDER_ID);
};

/** Each costs a line in every later prompt. */
const MAX_SUMMARY_FILES = 5;

/** What stays beside a summary: the newest blocks, and the names of the last files before them. */
export const whatStays = (
  context: ModelContext,
  { keep }: SummaryPlan,
): Pick<NonNullable<Cut["summary"]>, "keep" | "files"> => {
  const { blocks, latest } = splitIntoBlocks(context);
  const dropped = Array.dropRight(blocks, keep).filter((block) => block !== latest);
  const files = Array.takeRight(documentsIn(dropped.flat()), MAX_SUMMARY_FILES);
  return files.length > 0 ? { keep, files } : { keep };
};

export const plannedSize = (context: ModelContext, plan: CutPlan): number =>
  contextTokens(previewPlan(context, plan));

const cutNothing = (context: ModelContext): CutPlan => ({
  cut: { _tag: "Cut", images: removableImages(context).length },
});

const summarySize = (spare: number): number =>
  Math.floor(Math.min(Math.max(spare, 0) * SUMMARY_SHARE, MAX_SUMMARY_TOKENS));

interface CutInput {
  readonly context: ModelContext;
  /** The last round, which the model has yet to read. */
  readonly newest: ModelContext;
  /** How many blocks there are from that round on. */
  readonly unread: number;
  /** The tokens that the instructions and the user's latest message leave. */
  readonly spare: number;
  /** Whether content that the client sent may be dropped or shortened. */
  readonly mayDrop: boolean;
  readonly fits: (plan: CutPlan, share: number) => boolean;
}

type Strategy = (plan: CutPlan, input: CutInput) => CutPlan;

const removeOldImages: Strategy = (plan, { newest, fits }) =>
  halveImages(plan, newest.flatMap(imagesOf).length, (fewer) => fits(fewer, TARGET_SHARE));

const clearOldResults: Strategy = (plan, { context, newest, fits }) =>
  largestThatFits(
    [gatewayResults(newest).length, gatewayResults(context).length],
    (results) => withCut(plan, { results }),
    (cleared) => fits(cleared, SHARE_AFTER_CLEARING),
  );

const dropOldTurns: Strategy = (plan, { context, unread, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const size = summarySize(spare);
  const dropping = largestThatFits(
    [Math.max(unread, 1), splitIntoBlocks(context).blocks.length],
    (keep) => ({ ...plan, drop: { keep, size } }),
    (shorter) => fits(shorter, NEWEST_TURNS_SHARE + size / Math.max(spare, 1)),
  );
  // A summary costs a model call. A small gain is worth that only if the context does not fit.
  const gain = plannedSize(context, plan) - plannedSize(context, dropping);
  return gain > (fits(plan, FULL_SHARE) ? size : 0) ? dropping : plan;
};

const leaveHalfToText: Strategy = (plan, { context, spare, fits }) =>
  halveImages(
    plan,
    0,
    (fewer) => fits(fewer, FULL_SHARE) || mediaTokens(previewPlan(context, fewer)) <= spare / 2,
  );

const shortenResults: Strategy = (plan, { context, spare, mayDrop, fits }) => {
  const shortest = Math.max(MIN_RESULT_SIZE, mayDrop ? 0 : longestClientResult(context));
  return largestThatFits(
    [shortest, textOfTokens(spare).length],
    (resultSize) => withCut(plan, { resultSize }),
    (shorter) => fits(shorter, FULL_SHARE),
  );
};

const shortenNewestDocuments: Strategy = (plan, { fits }) => {
  const size = plan.cut.documents?.newest;
  return size === undefined ? plan : largestThatFits(
    [MIN_DOCUMENT_SIZE, size],
    (smaller) => withNewestDocuments(plan, smaller),
    (shorter) => fits(shorter, FULL_SHARE),
  );
};

const removeNewImages: Strategy = (plan, { fits }) =>
  halveImages(plan, 0, (fewer) => fits(fewer, FULL_SHARE));

const dropNewestRound: Strategy = (plan, { context, newest, spare, mayDrop, fits }) => {
  if (!mayDrop) return plan;
  const keep = hasUnansweredCall(newest) ? 1 : 0;
  const summarised = { ...plan, drop: { keep, size: summarySize(spare) } };
  if (fits(summarised, FULL_SHARE)) return summarised;
  const bare = { ...plan, drop: { keep, size: 0 } };
  const gain = plannedSize(context, plan) - plannedSize(context, bare);
  return fits(bare, FULL_SHARE) || gain > SMALL_ROUND_TOKENS ? bare : plan;
};

/** From mild to harsh. Each is applied only if the plan so far takes more than its share. */
const STRATEGIES: ReadonlyArray<readonly [Strategy, share: number]> = [
  [removeOldImages, TARGET_SHARE],
  [clearOldResults, TARGET_SHARE],
  [dropOldTurns, TARGET_SHARE],
  [leaveHalfToText, FULL_SHARE],
  [shortenResults, FULL_SHARE],
  [shortenNewestDocuments, FULL_SHARE],
  [removeNewImages, FULL_SHARE],
  [dropNewestRound, FULL_SHARE],
];

const withCut = (plan: CutPlan, change: Partial<Cut>): CutPlan => ({
  ...plan,
  cut: { ...plan.cut, ...change },
});

const halveImages = (plan: CutPlan, min: number, fits: (plan: CutPlan) => boolean): CutPlan => {
  const { images } = plan.cut;
  if (images <= min || fits(plan)) return plan;
  return halveImages(withCut(plan, { images: Math.max(images >> 1, min) }), min, fits);
};

/** Binary search for the largest count whose plan fits. If none fits, it takes the smallest. */
const largestThatFits = (
  [min, max]: readonly [number, number],
  planOf: (count: number) => CutPlan,
  fits: (plan: CutPlan) => boolean,
): CutPlan => {
  if (min >= max) return planOf(min);
  const middle = Math.ceil((min + max) / 2);
  return largestThatFits(fits(planOf(middle)) ? [middle, max] : [min, middle - 1], planOf, fits);
};

const longestClientResult = (context: ModelContext): number => {
  const own = new Set(gatewayResults(context));
  return context.filter((entry) => entry._tag === "Result").filter((result) => !own.has(result))
    .map((result) => Buffer.byteLength(textWithoutImageNotes(result)))
    .reduce((a, b) => Math.max(a, b), 0);
};
