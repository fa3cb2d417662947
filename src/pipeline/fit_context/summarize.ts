import { Effect, Either } from "effect";
import { layoutOf } from "../../domain/conversation/blocks.ts";
import type { Context } from "../../domain/conversation/context.ts";
import type { Drop } from "../../domain/conversation/plan.ts";
import {
  askAboutPiece,
  askForSummary,
  isSummary,
  type Summary,
  summaryText,
} from "../../domain/conversation/summary.ts";
import { contextTokens, headTokens } from "../../domain/conversation/tokens.ts";
import { transcriptOf } from "../../domain/conversation/transcript.ts";
import { type GatewayError, isOverflow } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { Gauge, Upstream } from "../../services/upstream/upstream.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { makeScribe, type Scribe, type Tally } from "./scribe.ts";

/** Whatever lies further back than this many pieces is dropped, so that the wait has an end. */
const MOST_PIECES = 32;
const MOST_OVERFLOWS = 8;
/** A transcript's estimate has had no correction of its own. */
const PIECE_SHARE = 0.9;
/** The most of the window that a summary takes while pieces are read. */
const SUMMARY_SHARE = 0.25;
/** The share of its size that a summary can do with, for the sake of a cached prompt. */
const LEAST_SHARE = 0.4;

/** Has the model summarise what a plan drops. If it fails at that, those turns are simply dropped. */
export const summarize = Effect.fnUntraced(function* (
  round: Round,
  { keep, size }: Drop,
  gauge: Gauge,
): Effect.fn.Return<Tally & { readonly summary: Summary }, GatewayError, Upstream | ImageBudget> {
  const scribe = yield* makeScribe(round, gauge);
  const request = forPlainText(modelRequestOf(round));
  const { blocks } = layoutOf(request.context);
  const dropped = blocks.slice(0, blocks.length - keep);
  const summary = (yield* inPlace(scribe, request, dropped.length, size)) ??
    (yield* inPieces(scribe, request, dropped.flat(), size));
  return { summary, ...yield* scribe.tally };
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
  function* (scribe: Scribe, request: ModelRequest, dropped: number, size: number) {
    const { head, blocks } = layoutOf(request.context);
    const asking = (shown: ReadonlyArray<Context>, size: number) => ({
      ...request,
      context: [...head, ...shown.flat(), askForSummary(size)],
    });
    let left = (yield* scribe.roomAfter(asking([], size))) - size * LEAST_SHARE;
    const shown = blocks.slice(0, Math.max(dropped, blocks.length - 1))
      .filter((block) => (left -= contextTokens(block)) >= 0);
    if (shown.length < dropped) return undefined;

    const room = Math.min(size, yield* scribe.roomAfter(asking(shown, size)));
    const text = yield* scribe.write(asking(shown, room), size);
    return Either.isRight(text) ? { text: text.right, lossy: false } : undefined;
  },
);

/** Has a transcript read piece by piece, each after the summary of those before it. */
const inPieces = Effect.fnUntraced(
  function* (scribe: Scribe, request: ModelRequest, dropped: Context, most: number) {
    const asking = (soFar: string, piece: string, size: number) => ({
      ...request,
      functions: [],
      hostedTools: [],
      context: [askAboutPiece(soFar, piece, size)],
    });
    let text = headTokens(dropped.filter(isSummary).map(summaryText).join("\n"), most);
    let unread = transcriptOf(dropped.filter((entry) => !isSummary(entry)));
    let [pieces, overflows, skipped] = [0, 0, false];

    while (unread !== "" && pieces < MOST_PIECES && overflows < MOST_OVERFLOWS) {
      // One summary is read and another written, in a window that may have turned out smaller.
      const room = yield* scribe.roomAfter(asking("", "", most));
      const size = Math.min(most, Math.floor(room * SUMMARY_SHARE));
      const piece = headTokens(unread, Math.floor((room - 2 * size) * PIECE_SHARE));
      if (piece === "") break;
      const reach = piece.length * (MOST_PIECES - pieces);
      if (unread.length > reach) {
        [unread, skipped] = [unread.slice(-Math.ceil(reach * PIECE_SHARE)), true];
        continue;
      }
      const written = yield* scribe.write(asking(headTokens(text, size), piece, size), size);
      if (Either.isRight(written)) {
        [text, unread] = [written.right, unread.slice(piece.length)];
        pieces++;
      } else if (isOverflow(written.left)) overflows++;
      else break;
    }
    return { text, lossy: skipped || unread !== "" };
  },
);
