import { Channel, Effect, Either, type Stream } from "effect";
import { hasDocuments } from "../../domain/conversation/documents.ts";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import type { Outcome } from "../../domain/protocols/events.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import { textBudget } from "../../domain/tools/long_text.ts";
import { countUnloaded } from "../../domain/tools/toolset.ts";
import { adaptation, type Workaround } from "../../domain/workarounds.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { unlessQuoted } from "../../services/upstream/adaptation/quoted_text.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { LoopEvent, RoundState } from "../events.ts";
import { applyPlan, type Attempt, planFit, resetScaleIfNothingFits } from "../fit_context/mod.ts";
import { rememberCuts } from "../fit_context/recent_cuts.ts";
import { hasWithheld, WITHHELD, withoutRefusedResults } from "../fit_context/refused_results.ts";
import { findTruncation, unlessTruncated } from "../fit_context/truncation.ts";
import { outputWithin, promptSize, realTokens, stricterWindow } from "../fit_context/window.ts";
import { write } from "../fusion.ts";
import { untilHalted } from "../job.ts";
import { modelRequestOf, type Round, withToolsFor } from "../round.ts";
import { callModel, type UpstreamBody } from "./call_model.ts";
import { errorForClient, limitedToFallback, needsFallback } from "./fall_back.ts";
import { type Phase, UNDERWAY, waitFor } from "./hold.ts";
import { type RoundResult, watchRound } from "./watch_round.ts";

const MAX_OVERFLOWS = 6;
/** A refusal that gives no size halves the prompt, and a document may be 1,000 times too long. */
const MAX_OVERFLOWS_WITH_DOCUMENTS = 12;

const REFITTED = {
  overflow: adaptation(
    "refit_after_overflow",
    "The server refused a prompt as too long, so Sluice fitted it and sent it again.",
  ),
  guess: adaptation(
    "refit_after_size_refusal",
    "The server's error seemed to be about the prompt's size, so Sluice sent a shorter one.",
  ),
  silent: adaptation(
    "refit_after_truncation",
    "The server drops a part of a long prompt without saying so. Sluice fitted one and sent it again.",
  ),
};

const TRUNCATED = adaptation(
  "truncated_prompt_answered",
  "The server dropped a part of a prompt, and the client had seen the answer before that showed. " +
    "Sluice fits the next prompts more tightly.",
);

type Services = Upstream | ImageBudget | MediaSpool;

/** Runs the stages of a round on the body of one model call. */
type RunStages<R> = (round: Round, body: UpstreamBody) => Stream.Stream<LoopEvent, GatewayError, R>;

export interface RoundEnd {
  /** Absent when the response is over. */
  readonly next?: RoundState;
  /** The context window, as the server's overflow errors in this response have shown it. */
  readonly learnedWindow?: ContextWindow;
  /** Why the round is still to be run, by the fallback. Nothing of it has been written. */
  readonly outage?: UpstreamError;
}

/** What is known of the model's window: in general, and from this response's overflows. */
export interface Windows extends Pick<RoundEnd, "learnedWindow"> {
  readonly estimate: ContextWindow;
}

interface RoundOptions extends Windows {
  /** Whether the newest results in the context are from an earlier response. */
  readonly hasOldResults: boolean;
}

/** Fits a round to the context window and runs it. After an overflow it cuts more and retries. */
export const modelRound = <R>(
  round: Round,
  { estimate, learnedWindow, hasOldResults }: RoundOptions,
  run: RunStages<R>,
): Phase<RoundEnd, R | Services> => {
  const { job } = round;
  const failOrFallBack = (error: GatewayError): Phase<RoundEnd> =>
    needsFallback(job, error)
      ? Channel.succeed({ outage: error })
      : Channel.fail(errorForClient(job, error));

  const attempt = (unfitted: Attempt): Phase<RoundEnd, R | Services> =>
    Channel.flatMap(fitAttempt(unfitted), (outcome) => {
      if (Either.isLeft(outcome)) return failOrFallBack(outcome.left);
      const fitted = outcome.right;
      if (job.onlyCompacts) return endWith(...fitted.cuts, finish({ _tag: "Completed" }));
      const { contextWindow, overflows } = fitted;
      const prompt = promptSize(modelRequestOf(fitted.round));
      const sent = limitToWindow(contextWindow, fitted.round, prompt);
      const context = { size: realTokens(prompt, contextWindow), window: contextWindow.window };

      const learnWindow = (error: UpstreamError) =>
        Effect.flatMap(
          Upstream,
          (upstream) => upstream.overflowed(job, prompt, sent.outputLimit, error),
        );
      const [refusal] = overflows;
      if (refusal && !isSentUnchanged(fitted)) job.workarounds.add(refittedAfter(refusal));

      const retry = (error: UpstreamError) => {
        job.upstreamLog.answer.fail(error);
        const again = { ...fitted, overflows: [...overflows, error] };
        if (isSentUnchanged(again)) return attempt(again);
        const retryWithin = (smaller: ContextWindow) =>
          overflows.length < maxOverflows(round)
            ? attempt({
              ...again,
              round: withToolsFor(smaller, again.round),
              contextWindow: smaller,
            })
            : endWith(finish({ _tag: "Failed", error: errorForClient(job, refusal ?? error) }));
        return Channel.unwrap(Effect.map(learnWindow(error), retryWithin));
      };
      const refused = (error: UpstreamError): Phase<RoundEnd, R | Services> => {
        const without = hasOldResults ? withoutRefusedResults(fitted, error) : undefined;
        return without ? attempt(without) : failOrFallBack(error);
      };
      const done = (result: RoundResult) => {
        const { next, truncation } = result;
        const learnt = truncation
          ? learnWindow(truncation)
          : Effect.as(learnFrom(result, fitted, prompt), refusal ? contextWindow : learnedWindow);
        return Channel.fromEffect(Effect.map(learnt, (learnedWindow) => ({ next, learnedWindow })));
      };
      const serving = {
        route: job.route,
        tools: job.tools,
        deferredTools: countUnloaded(sent.tools),
      };
      return write<LoopEvent>([{ _tag: "Calling", context, ...serving }])
        .pipe(
          Channel.zipRight(callAndRun(sent, prompt, run, fitted)),
          Channel.flatMap((result) =>
            result.overflow
              ? Channel.unwrap(
                Effect.map(unlessQuoted(result.overflow, modelRequestOf(sent)), retry),
              )
              : result.refusal
              ? refused(result.refusal)
              : done(result)
          ),
        );
    });

  const contextWindow = stricterWindow(resetScaleIfNothingFits(round, estimate), learnedWindow);
  return attempt({ round, contextWindow, cuts: [], overflows: [] });
};

const maxOverflows = ({ state }: Round): number =>
  hasDocuments(state.context) ? MAX_OVERFLOWS_WITH_DOCUMENTS : MAX_OVERFLOWS;

/** A server's own fault may pass, so one that seems to be about size must come twice to cut history. */
const isSentUnchanged = ({ overflows: [first, second] }: Attempt): boolean =>
  first?.overflow?.isGuess === true && first.status >= 500 && second === undefined;

const refittedAfter = ({ overflow }: UpstreamError): Workaround =>
  REFITTED[overflow?.isSilent ? "silent" : overflow?.isGuess ? "guess" : "overflow"];

const finish = (outcome: Outcome): LoopEvent => ({ _tag: "Finish", outcome });

const endWith = (...events: ReadonlyArray<LoopEvent>): Phase<RoundEnd> =>
  Channel.as(write(events), {});

const learnFrom = Effect.fnUntraced(function* (
  { usage, accepted }: RoundResult,
  { round: { job, state }, cuts, overflows, contextWindow }: Attempt,
  prompt: PromptSize,
) {
  const upstream = yield* Upstream;
  if (usage) yield* upstream.measured(job, prompt, usage.input);
  if (!accepted || cuts.length === 0) return;
  if (state.roundsDone === 0) yield* rememberCuts(job, cuts);
  const wasGuessed = overflows.some(({ overflow }) => overflow?.isGuess && !overflow.isSilent);
  // A shorter prompt may have worked only because it has lost the words that were quoted.
  const mayBeQuote = overflows.some(({ overflow }) => overflow?.mayBeQuote);
  if (wasGuessed && !mayBeQuote && upstream.confirmGuess) {
    yield* upstream.confirmGuess(job, contextWindow);
  }
});

const fitAttempt = (attempt: Attempt): Phase<Either.Either<Attempt, GatewayError>, Services> =>
  Channel.unwrap(Effect.match(planFit(attempt), {
    onFailure: (error) => Channel.succeed(Either.left(error)),
    onSuccess: (plan) =>
      plan
        ? waitFor(attempt.round.job, Effect.either(applyPlan(attempt, plan)))
        : Channel.succeed(Either.right(attempt)),
  }));

/** Lowers a round's limits, since the window may have proved smaller than was first thought. */
const limitToWindow = (contextWindow: ContextWindow, round: Round, prompt: PromptSize): Round => {
  const { window = Infinity, scale } = contextWindow;
  const outputLimit = round.outputLimit && outputWithin(round.outputLimit, prompt, contextWindow);
  // No more than a later turn shows of the same result.
  const { bytes, tokens } = round.job.textBudget;
  const budget = textBudget(bytes, window / scale);
  return {
    ...round,
    outputLimit,
    textBudget: { ...budget, tokens: Math.min(budget.tokens, tokens) },
  };
};

/** Calls the model. An overflow gives the same result as an HTTP status or inside the stream. */
const callAndRun = <R>(
  round: Round,
  prompt: PromptSize,
  run: RunStages<R>,
  attempt: Attempt,
): Phase<RoundResult, R | Services> => {
  const { job, state: { roundsDone } } = round;
  const checkUsage = (usage: Usage) =>
    Effect.tap(findTruncation(round, prompt, usage), (truncation) => {
      if (truncation) job.workarounds.add(TRUNCATED);
    });
  const answer = callModel(job, modelRequestOf(round), roundsDone > 0, job.upstreamLog.answer).pipe(
    Effect.flatMap((body) => unlessTruncated(round, prompt, body)),
    Effect.map((body) => {
      if (hasWithheld(attempt)) job.workarounds.add(WITHHELD);
      const cuts = attempt.cuts.map((cut) => limitedToFallback(job, cut));
      const events = watchRound(run(round, body), cuts, checkUsage);
      return Channel.zipRight(write(UNDERWAY), events);
    }),
    Effect.catchTag("UpstreamError", (error) => {
      job.upstreamLog.answer.fail(error);
      const cause = isOverflow(error) ? { overflow: error } : { refusal: error };
      return Effect.succeed(Channel.succeed<RoundResult>({ accepted: false, ...cause }));
    }),
  );
  return roundsDone === 0
    ? Channel.flatten(waitFor(job, answer))
    : Channel.unwrap(untilHalted(job, answer));
};
