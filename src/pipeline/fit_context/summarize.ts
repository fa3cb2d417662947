import { Effect, Either } from "effect";
import { splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import type { ModelContext } from "../../domain/conversation/context.ts";
import type { SummaryPlan } from "../../domain/conversation/plan.ts";
import {
  askAboutPiece,
  askForSummary,
  isSummary,
  type Summary,
  summaryText,
} from "../../domain/conversation/summary.ts";
import { contextTokens, headTokens } from "../../domain/conversation/tokens.ts";
import { asPlainText } from "../../domain/conversation/transcript.ts";
import { type GatewayError, isOverflow } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { ContextWindow, Upstream } from "../../services/upstream/upstream.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { makeSummaryWriter, type SummaryCost, type SummaryWriter } from "./scribe.ts";

/** Whatever lies further back than this many pieces is dropped, so that the wait has an end. */
const MAX_PIECES = 32;
const MAX_OVERFLOWS = 8;
/** A transcript's estimate has had no correction of its own. */
const PIECE_SHARE = 0.9;
/** The most of the window that a summary takes while pieces are read. */
const SUMMARY_SHARE = 0.25;
/** The share of its size that a summary can do with, for the sake of a cached prompt. */
const MIN_SHARE = 0.4;

/** Has the model summarise what a plan drops. If it fails at that, those turns are simply dropped. */
export const summarize = Effect.fnUntraced(function* (
  round: Round,
  { keep, size }: SummaryPlan,
  window: ContextWindow,
): Effect.fn.Return<
  SummaryCost & { readonly summary: Summary },
  GatewayError,
  Upstream | ImageBudget
> {
  const writer = yield* makeSummaryWriter(round, window);
  const request = forPlainText(modelRequestOf(round));
  const { blocks } = splitIntoBlocks(request.context);
  const dropped = blocks.slice(0, blocks.length - keep);
  const summary = (yield* inPlace(writer, request, dropped.length, size)) ??
    (yield* inPieces(writer, request, dropped.flat(), size));
  return { summary, ...yield* writer.cost };
});

const forPlainText = (call: ModelRequest): ModelRequest => ({
  ...call,
  request: { ...call.request, text: null, include: null, top_logprobs: null },
  choice: "none",
});

/**
 * Adds one message to as much of the conversation as fits, which the server still has cached. That
 * must take in the `dropped` blocks, and need not take in the newest, which it has yet to see.
 */
const inPlace = Effect.fnUntraced(
  function* (writer: SummaryWriter, request: ModelRequest, dropped: number, size: number) {
    const { head, blocks } = splitIntoBlocks(request.context);
    const asking = (shown: ReadonlyArray<ModelContext>, size: number) => ({
      ...request,
      context: [...head, ...shown.flat(), askForSummary(size)],
    });
    let left = (yield* writer.roomAfter(asking([], size))) - size * MIN_SHARE;
    const shown = blocks.slice(0, Math.max(dropped, blocks.length - 1))
      .filter((block) => (left -= contextTokens(block)) >= 0);
    if (shown.length < dropped) return undefined;

    const room = Math.min(size, yield* writer.roomAfter(asking(shown, size)));
    const text = yield* writer.write(asking(shown, room), size);
    return Either.isRight(text) ? { text: text.right, lossy: false } : undefined;
  },
);

/** Has a transcript read piece by piece, each after the summary of those before it. */
const inPieces = Effect.fnUntraced(
  function* (writer: SummaryWriter, request: ModelRequest, dropped: ModelContext, most: number) {
    const asking = (soFar: string, piece: string, size: number) => ({
      ...request,
      functions: [],
      hostedTools: [],
      context: [askAboutPiece(soFar, piece, size)],
    });
    let text = headTokens(dropped.filter(isSummary).map(summaryText).join("\n"), most);
    let unread = asPlainText(dropped.filter((entry) => !isSummary(entry)));
    let [pieces, overflows, skipped] = [0, 0, false];

    while (unread !== "" && pieces < MAX_PIECES && overflows < MAX_OVERFLOWS) {
      // One summary is read and another written, in a window that may have turned out smaller.
      const room = yield* writer.roomAfter(asking("", "", most));
      const size = Math.min(most, Math.floor(room * SUMMARY_SHARE));
      const piece = headTokens(unread, Math.floor((room - 2 * size) * PIECE_SHARE));
      if (piece === "") break;
      const reach = piece.length * (MAX_PIECES - pieces);
      if (unread.length > reach) {
        [unread, skipped] = [unread.slice(-Math.ceil(reach * PIECE_SHARE)), true];
        continue;
      }
      const written = yield* writer.write(asking(headTokens(text, size), piece, size), size);
      if (Either.isRight(written)) {
        [text, unread] = [written.right, unread.slice(piece.length)];
        pieces++;
      } else if (isOverflow(written.left)) overflows++;
      else break;
    }
    return { text, lossy: skipped || unread !== "" };
  },
);
