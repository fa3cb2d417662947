// Has the model summarise the turns that a cut drops.
import { Effect, Either } from "effect";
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
import { headTokens } from "../../domain/conversation/text_tokens.ts";
import { contextTokens, type ContextWindow } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { forOwnCall } from "../../domain/responses/own_call.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { CONNECTION_FAILED } from "../../services/upstream/transport.ts";
import { unlessQuoted } from "../../services/upstream/adaptation/quoted_text.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { callModel } from "../loop/call_model.ts";
import { needsFallback } from "../loop/fall_back.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { runOwnCall } from "./own_call.ts";
import { outputWithin, promptSize, realTokens } from "./window.ts";

/** Older text than fits in this many pieces is dropped, which bounds the wait. */
const MAX_PIECES = 32;
const MAX_OVERFLOWS = 8;
/** A margin, since the scale was measured on chat prompts and not on a plain transcript. */
const PIECE_SHARE = 0.9;
/** The most of the window that a summary takes while pieces are read. */
const SUMMARY_SHARE = 0.25;
/** A summary may shrink to this share of its size, if that lets the cached prompt be used. */
const MIN_SHARE = 0.4;

/** If the model writes no summary, the turns are dropped without one. */
export const summarize = Effect.fnUntraced(function* (
  round: Round,
  { keep, size }: SummaryPlan,
  contextWindow: ContextWindow,
): Effect.fn.Return<SummaryCost & { summary: Summary }, GatewayError, Upstream | ImageBudget> {
  const cost: SummaryCost = { contextWindow, usage: NO_USAGE };
  const writer = makeSummaryWriter(round, cost);
  const request = toOwnCall(modelRequestOf(round));
  const { blocks } = splitIntoBlocks(request.context);
  const dropped = blocks.slice(0, blocks.length - keep);
  const summary = (yield* summarizeInPlace(writer, request, dropped.length, size)) ??
    (yield* summarizeInPieces(writer, request, dropped.flat(), size));
  return { summary, ...cost };
});

/** The tools stay, since they are part of the prompt that the server has cached. */
const toOwnCall = (call: ModelRequest): ModelRequest => ({
  request: forOwnCall(call.request),
  context: call.context,
  functions: call.functions,
  hostedTools: call.hostedTools,
  serverNotes: call.serverNotes,
  toolsAreOptional: call.toolsAreOptional,
  choice: "none",
  keepTools: true,
});

/**
 * Appends a request for a summary to as much of the conversation as fits, since the server has that
 * prefix cached. It must include the `dropped` blocks. It leaves out the newest block if it can,
 * since the server has not yet seen that one.
 */
const summarizeInPlace = Effect.fnUntraced(
  function* (writer: SummaryWriter, request: ModelRequest, dropped: number, size: number) {
    const { head, blocks } = splitIntoBlocks(request.context);
    const requestFor = (shown: ReadonlyArray<ModelContext>, size: number) => ({
      ...request,
      context: [...head, ...shown.flat(), summaryPrompt(size)],
    });
    let left = writer.tokensLeftAfter(requestFor([], size)) - size * MIN_SHARE;
    const shown = blocks.slice(0, Math.max(dropped, blocks.length - 1))
      .filter((block) => (left -= contextTokens(block)) >= 0);
    if (shown.length < dropped) return undefined;

    const available = Math.min(size, writer.tokensLeftAfter(requestFor(shown, size)));
    const text = yield* writer.write(requestFor(shown, available), size);
    return Either.isRight(text) ? { text: text.right, lossy: false } : undefined;
  },
);

/** Sends the turns as a transcript in pieces, each with the summary of the pieces before it. */
const summarizeInPieces = Effect.fnUntraced(
  function* (writer: SummaryWriter, request: ModelRequest, dropped: ModelContext, maxSize: number) {
    const requestFor = (soFar: string, piece: string, size: number) => ({
      ...request,
      functions: [],
      hostedTools: [],
      serverNotes: undefined,
      context: [rollingSummaryPrompt(soFar, piece, size)],
    });
    let text = headTokens(dropped.filter(isSummary).map(summaryText).join("\n"), maxSize);
    let unread = asPlainText(dropped.filter((entry) => !isSummary(entry)));
    let [pieces, overflows, skipped] = [0, 0, false];

    while (unread !== "" && pieces < MAX_PIECES && overflows < MAX_OVERFLOWS) {
      // The window, which may have proved smaller, must hold the last summary and the next.
      const available = writer.tokensLeftAfter(requestFor("", "", maxSize));
      const size = Math.min(maxSize, Math.floor(available * SUMMARY_SHARE));
      const piece = headTokens(unread, Math.floor((available - 2 * size) * PIECE_SHARE));
      if (piece === "") break;
      const readable = piece.length * (MAX_PIECES - pieces);
      if (unread.length > readable) {
        [unread, skipped] = [unread.slice(-Math.ceil(readable * PIECE_SHARE)), true];
        continue;
      }
      const written = yield* writer.write(requestFor(headTokens(text, size), piece, size), size);
      if (Either.isRight(written)) {
        [text, unread] = [written.right, unread.slice(piece.length)];
        pieces++;
      } else if (isOverflow(written.left)) overflows++;
      else break;
    }
    return { text, lossy: skipped || unread !== "" };
  },
);

/** Output tokens allowed on top of the summary, for a model that reasons first. */
const REASONING_TOKENS = 4096;

/** What the calls for a summary have cost, and have shown of the window. */
interface SummaryCost {
  usage: Usage;
  contextWindow: ContextWindow;
}

type SummaryWriter = ReturnType<typeof makeSummaryWriter>;

/** Makes the model calls for one summary, and keeps `cost` up to date. */
const makeSummaryWriter = (round: Round, cost: SummaryCost) => ({
  /** The estimated tokens that the window has left after a request. */
  tokensLeftAfter: (request: ModelRequest) => {
    const { window = Infinity, scale } = cost.contextWindow;
    return Math.floor(window / scale) - promptSize(request).estimate;
  },
  /** Gives the model's text, cut to `size` tokens, or why there is none. */
  write: Effect.fnUntraced(function* (request: ModelRequest, size: number) {
    const { job, state } = round;
    const prompt = promptSize(request);
    const wanted = Math.ceil(size * cost.contextWindow.scale) + REASONING_TOKENS;
    const limit = outputWithin(wanted, prompt, cost.contextWindow);
    const tokens = realTokens(prompt, cost.contextWindow);
    const answer = yield* askForText(round, { ...request, maxOutputTokens: limit }, tokens);
    cost.usage = addUsage(cost.usage, answer.usage);
    const { findTruncation } = yield* Upstream;
    // A summary of a truncated prompt would lack the oldest turns, with no sign of it.
    const truncation = findTruncation && (yield* findTruncation(job, prompt, answer.usage.input));
    const text = truncation ? Either.left(truncation) : answer.text;
    if (Either.isRight(text)) return Either.right(headTokens(text.right, size));

    const error = text.left;
    job.upstreamLog.summary.fail(error);
    // Until a tool has run, the client can send its request again and lose nothing.
    const mayFail = job.onlyCompacts || state.roundsDone === 0;
    const mustStop: boolean = (mayFail && isUnavailable(error)) || needsFallback(job, error);
    if (mustStop) return yield* error;
    if (isOverflow(error)) {
      const overflow = yield* unlessQuoted(error, request);
      cost.contextWindow = yield* (yield* Upstream).overflowed(job, prompt, limit, overflow);
    } else yield* Effect.logWarning(`The model wrote no summary (${error.code}).`);
    return text;
  }),
});

/** The request never reached the model, so this failure is no reason to drop a history. */
const isUnavailable = ({ code, status }: UpstreamError) =>
  code === CONNECTION_FAILED || [401, 403, 404, 429, 503].includes(status);

const NO_TEXT = brokenUpstream("The model called a tool or wrote nothing.", "empty_response");

/** Asks the model for a text. An upstream error is returned as a value. */
const askForText = Effect.fnUntraced(
  function* (round: Round, request: ModelRequest, promptTokens: number) {
    const { job } = round;
    const events = yield* runOwnCall(
      { ...round, outputLimit: request.maxOutputTokens },
      callModel(job, request, true, job.upstreamLog.summary),
      promptTokens,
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
    // Text that comes with a tool call is about the call, and is not a summary.
    const isAnswer = text !== "" && items.every(({ _tag }) => _tag !== "Call");
    return { text: isAnswer ? Either.right(text) : Either.left(NO_TEXT), usage };
  },
);
