import { Channel, Effect, type Stream } from "effect";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import type { Outcome } from "../../domain/protocols/events.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import { textBudget } from "../../domain/tools/long_text.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { LoopEvent, Shrunk } from "../events.ts";
import { applyPlan, type Attempt, planFit, resetScaleIfNothingFits } from "../fit_context/mod.ts";
import { rememberCuts } from "../fit_context/recent_cuts.ts";
import { outputWithin, promptSize, realTokens, stricterWindow } from "../fit_context/window.ts";
import { feed, write } from "../fusion.ts";
import { untilHalted } from "../job.ts";
import { modelRequestOf, type Round, type RoundState } from "../round.ts";
import { callModel, type UpstreamBody } from "./call_model.ts";
import { type Phase, UNDERWAY, waitFor } from "./hold.ts";

const MAX_OVERFLOWS = 6;

type Services = Upstream | ImageBudget | MediaSpool;

/** Runs the stages of a round on the body of one model call. */
type RunStages<R> = (round: Round, body: UpstreamBody) => Stream.Stream<LoopEvent, GatewayError, R>;

export interface RoundEnd {
  /** Absent when the response is over. */
  readonly next?: RoundState;
  /** The context window, as the server's overflow errors in this response have shown it. */
  readonly learnedWindow?: ContextWindow;
}

/** Fits a round to the context window and runs it. After an overflow it cuts more and retries. */
export const modelRound = <R>(
  round: Round,
  learnedWindow: ContextWindow | undefined,
  run: RunStages<R>,
): Phase<RoundEnd, R | Services> => {
  const { job } = round;

  const attempt = (unfitted: Attempt): Phase<RoundEnd, R | Services> =>
    Channel.flatMap(fitAttempt(unfitted), (fitted) => {
      if (job.onlyCompacts) return endWith(...fitted.cuts, finish({ _tag: "Completed" }));
      const { contextWindow, overflows } = fitted;
      const prompt = promptSize(modelRequestOf(fitted.round));
      const sent = limitToWindow(contextWindow, fitted.round, prompt);
      const context = { size: realTokens(prompt, contextWindow), window: contextWindow.window };

      const retry = (error: UpstreamError) =>
        Channel.unwrap(Effect.gen(function* () {
          const smaller = yield* (yield* Upstream).overflowed(job, prompt, sent.outputLimit, error);
          if (overflows.length >= MAX_OVERFLOWS) return endWith(finish({ _tag: "Failed", error }));
          return attempt({ ...fitted, contextWindow: smaller, overflows: [...overflows, error] });
        }));
      const done = (result: RoundResult) =>
        Channel.as(Channel.fromEffect(learnFrom(result, fitted, prompt)), {
          next: result.next,
          learnedWindow: overflows.length > 0 ? contextWindow : learnedWindow,
        });

      return write<LoopEvent>([{ _tag: "Calling", context }]).pipe(
        Channel.zipRight(callAndRun(sent, run, fitted.cuts)),
        Channel.flatMap((result) => result.overflow ? retry(result.overflow) : done(result)),
      );
    });

  const estimated = Effect.flatMap(Upstream, (upstream) => upstream.gauge(job));
  return Channel.unwrap(Effect.map(estimated, (estimate) => {
    const contextWindow = stricterWindow(resetScaleIfNothingFits(round, estimate), learnedWindow);
    return attempt({ round, contextWindow, cuts: [], overflows: [] });
  }));
};

const finish = (outcome: Outcome): LoopEvent => ({ _tag: "Finish", outcome });

const endWith = (...events: ReadonlyArray<LoopEvent>): Phase<RoundEnd> =>
  Channel.as(write(events), {});

const learnFrom = Effect.fnUntraced(function* (
  { usage, accepted }: RoundResult,
  { round: { job, state }, cuts }: Attempt,
  prompt: PromptSize,
) {
  if (usage) yield* (yield* Upstream).measured(job, prompt, usage.input);
  if (accepted && state.roundsDone === 0 && cuts.length > 0) yield* rememberCuts(job, cuts);
});

const fitAttempt = (attempt: Attempt): Phase<Attempt, Services> =>
  Channel.unwrap(Effect.map(
    planFit(attempt),
    (plan) =>
      plan ? waitFor(attempt.round.job, applyPlan(attempt, plan)) : Channel.succeed(attempt),
  ));

/** Lowers a round's limits, since the window may have proved smaller than was first thought. */
const limitToWindow = (contextWindow: ContextWindow, round: Round, prompt: PromptSize): Round => {
  const { window = Infinity, scale } = contextWindow;
  const outputLimit = round.outputLimit && outputWithin(round.outputLimit, prompt, contextWindow);
  return { ...round, outputLimit, textBudget: textBudget(round.job.textBudget, window / scale) };
};

/** Calls the model. An overflow gives the same result as an HTTP status or inside the stream. */
const callAndRun = <R>(
  round: Round,
  run: RunStages<R>,
  cuts: ReadonlyArray<Shrunk>,
): Phase<RoundResult, R | Services> => {
  const { job, state: { roundsDone } } = round;
  const answer = callModel(job, modelRequestOf(round), roundsDone > 0).pipe(
    Effect.map((body) => Channel.zipRight(write(UNDERWAY), watchRound(run(round, body), cuts))),
    Effect.catchIf(
      isOverflow,
      (overflow) => Effect.succeed(Channel.succeed<RoundResult>({ accepted: false, overflow })),
    ),
  );
  return roundsDone === 0
    ? Channel.flatten(waitFor(job, answer))
    : Channel.unwrap(untilHalted(job, answer));
};

/** What the loop needs to know of a round that is over. */
interface RoundResult {
  /** Whether the model took the prompt and began to answer. */
  accepted: boolean;
  usage?: Usage;
  next?: RoundState;
  /** The server found the prompt too long. The round's `Finish` is left out. */
  overflow?: UpstreamError;
}

/**
 * Writes a round's events, and is done with its result. The `cuts` made for the round are written
 * only once the model answers, so that a failed call takes nothing from the conversation.
 */
export const watchRound = <R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
  cuts: ReadonlyArray<Shrunk> = [],
): Phase<RoundResult, R> =>
  Channel.suspend(() => {
    const result: RoundResult = { accepted: false };
    const untilAccepted = (event: LoopEvent): ReadonlyArray<LoopEvent> => {
      if (result.accepted) return [event];
      result.accepted = errorIn(event) === undefined;
      if (result.accepted) return [...cuts, event];
      const error = event._tag === "Finish" ? errorIn(event) : undefined;
      if (error === undefined || !isOverflow(error)) return [event];
      result.overflow = error;
      return [];
    };
    const watch = (batch: ReadonlyArray<LoopEvent>) => {
      for (const event of batch) {
        if (event._tag === "ModelDone") result.usage = event.usage;
        else if (event._tag === "Next") result.next = event.state;
      }
      return write(result.accepted ? batch : batch.flatMap(untilAccepted));
    };
    return Channel.as(feed(events, watch), result);
  });

const errorIn = (event: LoopEvent): GatewayError | undefined =>
  "outcome" in event && event.outcome._tag === "Failed" ? event.outcome.error : undefined;
