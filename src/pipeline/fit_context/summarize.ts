import { Chunk, Effect, Either, Ref, Stream } from "effect";
import { splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import { type ModelContext, textOf } from "../../domain/conversation/context.ts";
import type { SummaryPlan } from "../../domain/conversation/plan_cut.ts";
import {
  asPlainText,
  isSummary,
  rollingSummaryPrompt,
  type Summary,
  summaryPrompt,
  summaryText,
} from "../../domain/conversation/summary.ts";
import { contextTokens, type ContextWindow, headTokens } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { CONNECTION_FAILED } from "../../services/upstream/transport.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { callModel } from "../loop/call_model.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { parse } from "../stages/parse.ts";
import { outputWithin, promptSize } from "./window.ts";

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
      context: [...head, ...shown.flat(), summaryPrompt(size)],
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
      context: [rollingSummaryPrompt(soFar, piece, size)],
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

/** Beside the summary itself, for a model that reasons first. */
const THINKING = 4096;

/** What the calls for a summary have cost, and have shown of the window. */
export interface SummaryCost {
  readonly usage: Usage;
  readonly window: ContextWindow;
}

/** Makes the model calls for one summary. */
export interface SummaryWriter {
  /** The estimated tokens that the window has left after a request. */
  readonly roomAfter: (request: ModelRequest) => Effect.Effect<number>;
  /** Gives the model's text, cut to `size` tokens, or why there is none. */
  readonly write: (
    request: ModelRequest,
    size: number,
  ) => Effect.Effect<Either.Either<string, UpstreamError>, GatewayError, Upstream | ImageBudget>;
  readonly cost: Effect.Effect<SummaryCost>;
}

export const makeSummaryWriter = (
  round: Round,
  first: ContextWindow,
): Effect.Effect<SummaryWriter> =>
  Effect.map(Ref.make<SummaryCost>({ window: first, usage: NO_USAGE }), (cost) => ({
    cost,
    roomAfter: (request) =>
      Effect.map(
        cost,
        ({ window: { window = Infinity, scale } }) =>
          Math.floor(window / scale) - promptSize(request).estimate,
      ),
    write: Effect.fnUntraced(function* (request, size) {
      const { job, state } = round;
      const { window, usage } = yield* cost;
      const prompt = promptSize(request);
      const limit = outputWithin(Math.ceil(size * window.scale) + THINKING, prompt, window);
      const answer = yield* askForText(round, { ...request, maxOutputTokens: limit });
      const spent = addUsage(usage, answer.usage);
      yield* Ref.set(cost, { window, usage: spent });
      if (Either.isRight(answer.text)) return Either.right(headTokens(answer.text.right, size));

      const error = answer.text.left;
      // Until a tool has run, the client can send its request again and lose nothing.
      const mayFail = job.onlyCompacts || state.roundsDone === 0;
      if (mayFail && isOutOfReach(error)) return yield* error;
      if (isOverflow(error)) {
        const smaller = yield* (yield* Upstream).overflowed(job, prompt, limit, error);
        yield* Ref.set(cost, { window: smaller, usage: spent });
      } else yield* Effect.logWarning(`The model wrote no summary (${error.code}).`);
      return answer.text;
    }),
  }));

/** The model was never asked, so a history must not be dropped for its failure. */
const isOutOfReach = ({ code, status }: UpstreamError) =>
  code === CONNECTION_FAILED || [401, 403, 404, 429, 503].includes(status);

const NO_TEXT = brokenUpstream("The model called a tool or wrote nothing.", "empty_response");

export interface Answer {
  readonly text: Either.Either<string, UpstreamError>;
  readonly usage: Usage;
}

/** Asks the model something on the gateway's own account. Its failure is only an outcome. */
export const askForText = Effect.fnUntraced(function* (
  round: Round,
  request: ModelRequest,
): Effect.fn.Return<Answer, GatewayError, Upstream | ImageBudget> {
  const events = yield* Stream.unwrap(callModel(round.job, request, true)).pipe(
    parse({ ...round, outputLimit: request.maxOutputTokens }),
    Stream.filter((event) => event._tag !== "Delta"),
    Stream.runCollect,
    Effect.map(Chunk.toReadonlyArray),
  );
  const end = events.find((event) => event._tag === "End");
  const usage = end?.usage ?? NO_USAGE;
  if (end?.outcome._tag === "Failed") {
    const { error } = end.outcome;
    if (error._tag !== "UpstreamError") return yield* Effect.fail(error);
    return { text: Either.left(error), usage };
  }
  const items = events.flatMap((event) => event._tag === "Close" ? [event.item] : []);
  const text = items.flatMap((item) => item._tag === "Message" ? textOf(item.parts, "") : [])
    .join("\n").trim();
  // What a model says before a call is about the call.
  const isAnswer = text !== "" && items.every(({ _tag }) => _tag !== "Call");
  return { text: isAnswer ? Either.right(text) : Either.left(NO_TEXT), usage };
});
