// Fits a round's context to the model's window, before every model call.
import { Effect, Scope } from "effect";
import { splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import {
  forUpstream,
  type ImagePart,
  type ModelContext,
  type Part,
} from "../../domain/conversation/context.ts";
import { applyCut, effectOfCut } from "../../domain/conversation/cut.ts";
import { shortenDocuments } from "../../domain/conversation/documents.ts";
import {
  IMAGE_EXPIRED,
  imagesOf,
  removableImages,
  replaceImages,
} from "../../domain/conversation/images.ts";
import {
  type CutPlan,
  planCompaction,
  planCut,
  plannedSize,
  previewPlan,
  whatStays,
} from "../../domain/conversation/plan_cut.ts";
import type { Compaction } from "../../domain/conversation/sealed.ts";
import { contextTokens, type ContextWindow } from "../../domain/conversation/tokens.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import { sniffImageType } from "../../domain/media/image_format.ts";
import { mediaMarker } from "../../domain/media/media.ts";
import { compactThreshold } from "../../domain/responses/request.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import { condense } from "../../domain/tools/search/history.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { Shrunk } from "../events.ts";
import type { Job, PreparedRequest } from "../job.ts";
import { modelRequestOf, type Round, withContext } from "../round.ts";
import { withWholeFiles } from "./placeholders.ts";
import { summarize } from "./summarize.ts";
import { contextLimit, overflowError, promptSize, realTokens } from "./window.ts";

/** A compaction must save this share of its threshold, or every round would compact again. */
const MIN_SAVING = 1 / 8;

/** A round on its way to the model. */
export interface Attempt {
  readonly round: Round;
  readonly contextWindow: ContextWindow;
  /** The cuts made so far. */
  readonly cuts: ReadonlyArray<Shrunk>;
  /** Each time that the server found the prompt too long. */
  readonly overflows: ReadonlyArray<UpstreamError>;
}

/** Plans the cut that an attempt needs, if any. If none can fit, it fails with no model call. */
export const planFit = Effect.fnUntraced(function* (
  { round, contextWindow, overflows }: Attempt,
): Effect.fn.Return<CutPlan | undefined, GatewayError, Upstream> {
  const { job, state: { context } } = round;
  const request = modelRequestOf(round);
  const limit = contextLimit(request, contextWindow);
  const requested = requestedPlan(round, contextWindow, limit);
  if (contextTokens(requested ? previewPlan(context, requested) : context) <= limit) {
    return requested;
  }

  const plan = requested ?? planCut(context, limit, mayDrop(job));
  const result = previewPlan(context, plan);
  const shrinks = contextTokens(result) < contextTokens(context);
  const [refusal] = overflows;
  const isStuck = refusal !== undefined && !shrinks;
  const reported = { ...contextWindow, window: yield* (yield* Upstream).window(job) };
  const overflow = overflowError(request, result, reported, isStuck);
  // A refusal that only seemed to be about size is passed on in the server's own words.
  if (overflow) return yield* refusal?.overflow?.isGuess ? refusal : overflow;
  if (isStuck && overflowError(request, result, contextWindow, true)) return yield* refusal;
  return shrinks || job.onlyCompacts ? plan : undefined;
});

/**
 * The scale comes from other prompts. If by that scale no cut could make this one fit, it is reset,
 * so that the server decides.
 */
export const resetScaleIfNothingFits = (
  round: Round,
  contextWindow: ContextWindow,
): ContextWindow => {
  const request = modelRequestOf(round);
  const { context } = request;
  const overflows = (context: ModelContext) =>
    overflowError(request, context, contextWindow, true) !== undefined;
  if (contextWindow.scale <= 1 || !overflows(context)) return contextWindow;
  const plan = planCut(context, contextLimit(request, contextWindow), mayDrop(round.job));
  return overflows(previewPlan(context, plan)) ? { ...contextWindow, scale: 1 } : contextWindow;
};

const wantsCompaction = ({ onlyCompacts, request }: PreparedRequest) =>
  onlyCompacts || compactThreshold(request) !== undefined;

const mayDrop = (prepared: PreparedRequest) =>
  prepared.whenFull !== "refuse" || wantsCompaction(prepared);

/** The compaction that the request asks for, if it is due. */
const requestedPlan = (round: Round, contextWindow: ContextWindow, limit: number) => {
  const { job, state: { context } } = round;
  if (job.onlyCompacts) return planCompaction(context, limit, false);
  const threshold = compactThreshold(job.request);
  if (threshold === undefined) return undefined;
  if (realTokens(promptSize(modelRequestOf(round)), contextWindow) < threshold) return undefined;
  const plan = planCompaction(context, limit, true);
  const size = plannedSize(context, plan);
  const gain = (contextTokens(context) - size) * contextWindow.scale;
  return size <= limit && gain >= threshold * MIN_SAVING ? plan : undefined;
};

export const applyPlan = Effect.fnUntraced(function* (
  attempt: Attempt,
  plan: CutPlan,
): Effect.fn.Return<Attempt, GatewayError, Upstream | ImageBudget | MediaSpool> {
  const { round, round: { job } } = attempt;
  const { summary, usage, contextWindow } = yield* summaryFor(attempt, plan);
  const cut = { ...plan.cut, summary };
  const context = applyCut(round.state.context, cut, job.truncatedTexts.saveFullText);
  const effect = effectOfCut(round.state.context, cut, job.truncatedTexts.saveFullText);
  const kept = plan.drop && wantsCompaction(job)
    ? yield* toCompaction(round, context)
    // A replayed history may show more images at this point, if fewer come before them.
    : { contents: { ...cut, images: removableImages(context).length }, media: [], effect };
  const cuts = [...attempt.cuts, { _tag: "Shrunk", ...kept, usage } as const];
  return { ...attempt, round: withContext(round, context), contextWindow, cuts };
});

const summaryFor = Effect.fnUntraced(
  function* ({ round, contextWindow }: Attempt, { cut, drop }: CutPlan) {
    const { job, state } = round;
    if (drop === undefined || splitIntoBlocks(state.context).blocks.length <= drop.keep) {
      return { summary: undefined, usage: NO_USAGE, contextWindow };
    }
    const shorter = withContext(round, shortenDocuments(state.context, cut.documents));
    const result = drop.size > 0 && (job.whenFull === "summarize" || wantsCompaction(job))
      ? yield* summarize(shorter, drop, contextWindow)
      : { summary: { text: "", lossy: true }, usage: NO_USAGE, contextWindow };
    return { ...result, summary: { ...result.summary, ...whatStays(state.context, drop) } };
  },
);

/** The contents of a `compaction` item. Its images go to the spool, to keep the item small. */
const toCompaction = Effect.fnUntraced(function* ({ job, state }: Round, context: ModelContext) {
  const markers = new Map<ImagePart, ReadonlyArray<Part>>();
  const media: Array<string> = [];
  for (const image of context.flatMap(imagesOf)) {
    if (!image.url.startsWith("data:")) continue;
    const id = yield* spoolCopy(job, image);
    if (id === undefined) markers.set(image, [IMAGE_EXPIRED]);
    else {
      media.push(id);
      markers.set(image, [{ _tag: "Image", url: mediaMarker(id), detail: image.detail }]);
    }
  }
  const marked = replaceImages(context, (image) => markers.get(image));
  const whole = yield* Scope.extend(withWholeFiles(job.media, marked), job.scope);
  const { head, blocks } = splitIntoBlocks(forUpstream(whole, job.route.upstream));
  const contents: Compaction = {
    _tag: "Compaction",
    issuer: job.route.upstream,
    // `instructions` apply to one request only, so they are left out.
    head: head.slice(job.request.instructions ? 1 : 0),
    entries: blocks.flat(),
    toolHistory: condense(state.toolHistory ?? []),
    links: state.links,
  };
  return { contents, media };
});

/** Gives the id of the copy, or nothing if the image is gone. */
const spoolCopy = Effect.fnUntraced(function* (job: Job, { url }: ImagePart) {
  if (job.media.isLost(url)) return undefined;
  const [image] = yield* job.media.read([job.media.sourceOf(url) ?? { text: url }]);
  if (image === undefined) return undefined;
  const spool = yield* MediaSpool;
  const put = spool.put(job.tenant, image.bytes, sniffImageType(image.bytes) ?? "image/png");
  return (yield* Scope.extend(put, job.scope)).id;
}, Effect.scoped);
