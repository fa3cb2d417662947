import { Effect, Either } from "effect";
import { type Context, type Message, note, textPart } from "../../domain/context.ts";
import { type GatewayError, isOverflow } from "../../domain/errors.ts";
import { type Summary, summaryIn } from "../../domain/fitting/cut.ts";
import { layoutOf } from "../../domain/fitting/layout.ts";
import type { Plan } from "../../domain/fitting/plan.ts";
import { transcriptOf } from "../../domain/fitting/transcript.ts";
import type { ModelRequest } from "../../domain/model_request.ts";
import { contextTokens, headTokens, toolTokens } from "../../domain/tokens.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/usage.ts";
import type { ImageBudget } from "../../services/images/image_budget.ts";
import { type Gauge, Upstream } from "../../services/upstream/upstream.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { answerTo } from "./answer.ts";
import { outputWithin, promptOf } from "./room.ts";

/** Whatever lies further back than this many pieces is dropped, so that the wait has an end. */
const MOST_PIECES = 32;
const MOST_OVERFLOWS = 4;
/** Beside the summary itself, for a model that reasons first. */
const THINKING = 4096;
const WORDS_PER_TOKEN = 0.6;

const instruction = (size: number): Message => ({
  _tag: "Message",
  role: "user",
  aside: "note",
  parts: [note(
    "The conversation above is about to be replaced by a summary, from which you will carry on. " +
      `Write that summary now, in at most ${Math.ceil(size * WORDS_PER_TOKEN)} words. Keep the ` +
      "user's goals and wishes, what has been done and found, exact names, paths and numbers, and " +
      "what is left to do. Call no tool, and write nothing else.",
  )],
});

export interface Summarised {
  readonly summary: Summary;
  readonly usage: Usage;
}

/** Has the model summarise what a plan drops. If it fails at that, those turns are simply dropped. */
export const summarize = (
  round: Round,
  { keep, size }: NonNullable<Plan["drop"]>,
  firstGauge: Gauge,
): Effect.Effect<Summarised, GatewayError, Upstream | ImageBudget> =>
  Effect.gen(function* () {
    const upstream = yield* Upstream;
    const { head, blocks } = layoutOf(round.state.context);
    const dropped = blocks.slice(0, Math.max(blocks.length - keep, 0));
    const base = summaryRequestOf(round);
    const ask = instruction(size);
    let gauge = firstGauge;
    let usage = NO_USAGE;
    const room = () => (gauge.window ?? Infinity) / gauge.scale - size - contextTokens([ask]);

    const write = Effect.fnUntraced(function* (asking: ModelRequest) {
      const prompt = promptOf(asking);
      const limit = outputWithin(Math.ceil(size * gauge.scale) + THINKING, prompt, gauge);
      const answer = yield* answerTo(round, { ...asking, maxOutputTokens: limit });
      usage = addUsage(usage, answer.usage);
      if (Either.isRight(answer.text)) return Either.right(headTokens(answer.text.right, size));
      const error = answer.text.left;
      if (isOverflow(error)) {
        gauge = yield* upstream.overflowed(round.job.route, prompt, limit, error);
      } else yield* Effect.logWarning(`The model wrote no summary (${error.code}).`);
      return Either.left(error);
    });

    // Best is to add one message to the conversation itself, which the server still has cached.
    let left = room() - toolTokens(base) - contextTokens(head);
    const shown = blocks.slice(0, Math.max(dropped.length, blocks.length - 1))
      .filter((block) => (left -= contextTokens(block)) >= 0);
    if (shown.length >= dropped.length) {
      const text = yield* write({ ...base, context: [...head, ...shown.flat(), ask] });
      if (Either.isRight(text)) return { summary: { text: text.right, lossy: false }, usage };
    }

    // Otherwise it reads a transcript piece by piece, each after the summary of those before it.
    let text = headTokens(summaryIn(dropped.flat()), size);
    let unread = transcriptOf(dropped.flat().filter((entry) => !isSummary(entry)));
    let lossy = false;
    for (let pieces = 0, overflows = 0; unread !== "";) {
      const pieceSize = Math.floor((room() - size) * 0.9);
      const piece = headTokens(unread, pieceSize);
      if (piece === "" || pieces >= MOST_PIECES) break;
      const reach = piece.length * (MOST_PIECES - pieces);
      if (unread.length > reach) {
        [unread, lossy] = [unread.slice(-Math.floor(reach * 0.9)).toWellFormed(), true];
        continue;
      }
      const context = pieceContext(text, piece, ask);
      const written = yield* write({ ...base, functions: [], hostedTools: [], context });
      if (Either.isRight(written)) {
        [text, unread, pieces] = [written.right, unread.slice(piece.length), pieces + 1];
      } else if (!isOverflow(written.left) || ++overflows > MOST_OVERFLOWS) break;
    }
    return { summary: { text, lossy: lossy || unread !== "" }, usage };
  });

const isSummary = (entry: Context[number]) => entry._tag === "Message" && entry.aside === "summary";

const pieceContext = (soFar: string, piece: string, ask: Message): Context => [{
  ...ask,
  parts: [
    ...soFar === "" ? [] : [note("A summary of how the conversation began:"), textPart(soFar)],
    note("A transcript:"),
    textPart(piece),
    ...ask.parts,
  ],
}];

/** The round's own request, so that the prompt starts the same, but for plain text. */
const summaryRequestOf = (round: Round): ModelRequest => ({
  ...modelRequestOf(round),
  request: { ...round.job.request, text: null, include: null, top_logprobs: null },
  choice: "none",
});
