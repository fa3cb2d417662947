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
import { outputWithin, promptSize, realTokens, stricter } from "../fit_context/window.ts";
import { feed, write } from "../fusion.ts";
import { untilHalted } from "../job.ts";
import { modelRequestOf, type Round, type RoundState } from "../round.ts";
import { type Body, callModel } from "./call_model.ts";
import { type Phase, UNDERWAY, waitFor } from "./hold.ts";

const MAX_REFUSALS = 6;

type Services = Upstream | ImageBudget | MediaSpool;

/** All the stages, over one answer of the model's. */
type Run<R> = (round: Round, body: Body) => Stream.Stream<LoopEvent, GatewayError, R>;

export interface RoundEnd {
  /** Absent when the response is over. */
  readonly next?: RoundState;
  /** What the server's refusals in this response have shown. */
  readonly learnt?: ContextWindow;
}

const finish = (outcome: Outcome): LoopEvent => ({ _tag: "Finish", outcome });

const endWith = (...events: ReadonlyArray<LoopEvent>): Phase<RoundEnd> =>
  Channel.as(write(events), {});

/** Fits a round to the window and runs it, and again with less if the server finds it too long. */
export const modelRound = <R>(
  round: Round,
  learnt: ContextWindow | undefined,
  run: Run<R>,
): Phase<RoundEnd, R | Services> => {
  const { job } = round;

  const attempt = (unfitted: Attempt): Phase<RoundEnd, R | Services> =>
    Channel.flatMap(fitted(unfitted), (ready) => {
      if (job.onlyCompacts) return endWith(...ready.cuts, finish({ _tag: "Completed" }));
      const prompt = promptSize(modelRequestOf(ready.round));
      const sent = sizedTo(ready.window, ready.round, prompt);
      const context = { size: realTokens(prompt, ready.window), window: ready.window.window };

      const again = (error: UpstreamError) =>
        Effect.flatMap(
          Upstream,
          (upstream) => upstream.overflowed(job, prompt, sent.outputLimit, error),
        ).pipe(
          Effect.map((window) =>
            ready.overflows.length >= MAX_REFUSALS
              ? endWith(finish({ _tag: "Failed", error }))
              : attempt({ ...ready, window, overflows: [...ready.overflows, error] })
          ),
          Channel.unwrap,
        );
      const done = (seen: RoundResult) =>
        Channel.as(Channel.fromEffect(learnFrom(seen, ready, prompt)), {
          next: seen.next,
          learnt: ready.overflows.length > 0 ? ready.window : learnt,
        });

      return write<LoopEvent>([{ _tag: "Calling", context }]).pipe(
        Channel.zipRight(call(sent, run, ready.cuts)),
        Channel.flatMap((seen) => seen.overflow ? again(seen.overflow) : done(seen)),
      );
    });

  return Channel.unwrap(Effect.map(
    Effect.flatMap(Upstream, (upstream) => upstream.gauge(job)),
    (known) =>
      attempt({
        round,
        window: stricter(resetScaleIfNothingFits(round, known), learnt),
        cuts: [],
        overflows: [],
      }),
  ));
};

const learnFrom = Effect.fnUntraced(function* (
  { usage, accepted }: RoundResult,
  { round: { job, state }, cuts }: Attempt,
  prompt: PromptSize,
) {
  if (usage) yield* (yield* Upstream).measured(job, prompt, usage.input);
  if (accepted && state.roundsDone === 0 && cuts.length > 0) yield* rememberCuts(job, cuts);
});

const fitted = (attempt: Attempt): Phase<Attempt, Services> =>
  Channel.unwrap(Effect.map(
    planFit(attempt),
    (plan) =>
      plan ? waitFor(attempt.round.job, applyPlan(attempt, plan)) : Channel.succeed(attempt),
  ));

/** The window can turn out smaller than it was thought to be when the response began. */
const sizedTo = (
  window: ContextWindow,
  { job, state, tools, outputLimit }: Round,
  prompt: PromptSize,
): Round => ({
  job,
  textBudget: textBudget(job.textBudget, (window.window ?? Infinity) / window.scale),
  state,
  tools,
  outputLimit: outputLimit && outputWithin(outputLimit, prompt, window),
});

/** An overflow ends the round alike, whether it comes as a status or inside the stream. */
const call = <R>(
  round: Round,
  run: Run<R>,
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
export interface RoundResult {
  /** Whether the model took the prompt and began to answer. */
  accepted: boolean;
  usage?: Usage;
  next?: RoundState;
  /** The server found the prompt too long. The round's `Finish` is left out. */
  overflow?: UpstreamError;
}

/**
 * A round's events, and then what they showed. The `cuts` that led to it go out only once the model
 * answers, so that a call which fails anyway costs the conversation nothing.
 */
export const watchRound = <R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
  cuts: ReadonlyArray<Shrunk> = [],
): Phase<RoundResult, R> =>
  Channel.suspend(() => {
    const seen: RoundResult = { accepted: false };
    const untilAccepted = (event: LoopEvent): ReadonlyArray<LoopEvent> => {
      if (seen.accepted) return [event];
      seen.accepted = isAnswer(event);
      if (seen.accepted) return [...cuts, event];
      const error = event._tag === "Finish" ? errorIn(event) : undefined;
      if (error === undefined || !isOverflow(error)) return [event];
      seen.overflow = error;
      return [];
    };
    const watch = (batch: ReadonlyArray<LoopEvent>) => {
      for (const event of batch) {
        if (event._tag === "ModelDone") seen.usage = event.usage;
        else if (event._tag === "Next") seen.next = event.state;
      }
      return write(seen.accepted ? batch : batch.flatMap(untilAccepted));
    };
    return Channel.as(feed(events, watch), seen);
  });

const errorIn = (event: LoopEvent): GatewayError | undefined =>
  "outcome" in event && event.outcome._tag === "Failed" ? event.outcome.error : undefined;

const isAnswer = (event: LoopEvent): boolean => errorIn(event) === undefined;
