import { Channel, Effect, type Stream } from "effect";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import { textBudget } from "../../domain/tools/text_budget.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { type Gauge, type Prompt, Upstream } from "../../services/upstream/upstream.ts";
import type { LoopEvent, Outcome, Shrunk } from "../events.ts";
import { type Attempt, carryOut, planFor, withDoubt } from "../fit_context/mod.ts";
import { rememberCuts } from "../fit_context/recent_cuts.ts";
import { outputWithin, promptOf, scaled, stricter } from "../fit_context/window.ts";
import { write } from "../fusion.ts";
import { modelRequestOf, type Round, type RoundState } from "../round.ts";
import { type Body, callModel } from "./call_model.ts";
import { type Phase, UNDERWAY, untilHalted, waitFor } from "./hold.ts";
import { type Seen, watched } from "./watch_round.ts";

const MOST_REFUSALS = 6;

type Services = Upstream | ImageBudget | MediaSpool;

/** All the stages, over one answer of the model's. */
type Run<R> = (round: Round, body: Body) => Stream.Stream<LoopEvent, GatewayError, R>;

export interface RoundEnd {
  /** Absent when the response is over. */
  readonly next?: RoundState;
  /** What the server's refusals in this response have shown. */
  readonly learnt?: Gauge;
}

const finish = (outcome: Outcome): LoopEvent => ({ _tag: "Finish", outcome });

const endWith = (...events: ReadonlyArray<LoopEvent>): Phase<RoundEnd> =>
  Channel.as(write(events), {});

/** Fits a round to the window and runs it, and again with less if the server finds it too long. */
export const modelRound = <R>(
  round: Round,
  learnt: Gauge | undefined,
  run: Run<R>,
): Phase<RoundEnd, R | Services> => {
  const { job } = round;

  const attempt = (unfitted: Attempt): Phase<RoundEnd, R | Services> =>
    Channel.flatMap(fitted(unfitted), (ready) => {
      if (job.onlyCompacts) return endWith(...ready.cuts, finish({ _tag: "Completed" }));
      const prompt = promptOf(modelRequestOf(ready.round));
      const sent = sizedTo(ready.gauge, ready.round, prompt);
      const context = { size: scaled(prompt, ready.gauge), window: ready.gauge.window };

      const again = (error: UpstreamError) =>
        Effect.flatMap(
          Upstream,
          (upstream) => upstream.overflowed(job, prompt, sent.outputLimit, error),
        ).pipe(
          Effect.map((gauge) =>
            ready.refusals.length >= MOST_REFUSALS
              ? endWith(finish({ _tag: "Failed", error }))
              : attempt({ ...ready, gauge, refusals: [...ready.refusals, error] })
          ),
          Channel.unwrap,
        );
      const done = (seen: Seen) =>
        Channel.as(Channel.fromEffect(learnFrom(seen, ready, prompt)), {
          next: seen.next,
          learnt: ready.refusals.length > 0 ? ready.gauge : learnt,
        });

      return write<LoopEvent>([{ _tag: "Calling", context }]).pipe(
        Channel.zipRight(call(sent, run, ready.cuts)),
        Channel.flatMap((seen) => seen.overflow ? again(seen.overflow) : done(seen)),
      );
    });

  return Channel.unwrap(Effect.map(
    Effect.flatMap(Upstream, (upstream) => upstream.gauge(job)),
    (known) =>
      attempt({ round, gauge: stricter(withDoubt(round, known), learnt), cuts: [], refusals: [] }),
  ));
};

const learnFrom = Effect.fnUntraced(function* (
  { usage, accepted }: Seen,
  { round: { job, state }, cuts }: Attempt,
  prompt: Prompt,
) {
  if (usage) yield* (yield* Upstream).measured(job, prompt, usage.input);
  if (accepted && state.roundsDone === 0 && cuts.length > 0) yield* rememberCuts(job, cuts);
});

const fitted = (attempt: Attempt): Phase<Attempt, Services> =>
  Channel.unwrap(Effect.map(
    planFor(attempt),
    (plan) => plan ? waitFor(attempt.round.job, carryOut(attempt, plan)) : Channel.succeed(attempt),
  ));

/** The window can turn out smaller than it was thought to be when the response began. */
const sizedTo = (
  gauge: Gauge,
  { job, state, tools, outputLimit }: Round,
  prompt: Prompt,
): Round => ({
  job: { ...job, textBudget: textBudget(job.textBudget, (gauge.window ?? Infinity) / gauge.scale) },
  state,
  tools,
  outputLimit: outputLimit && outputWithin(outputLimit, prompt, gauge),
});

/** An overflow ends the round alike, whether it comes as a status or inside the stream. */
const call = <R>(
  round: Round,
  run: Run<R>,
  cuts: ReadonlyArray<Shrunk>,
): Phase<Seen, R | Services> => {
  const { job, state: { roundsDone } } = round;
  const answer = callModel(job, modelRequestOf(round), roundsDone > 0).pipe(
    Effect.map((body) => Channel.zipRight(write(UNDERWAY), watched(run(round, body), cuts))),
    Effect.catchIf(
      isOverflow,
      (overflow) => Effect.succeed(Channel.succeed<Seen>({ accepted: false, overflow })),
    ),
  );
  return roundsDone === 0
    ? Channel.flatten(waitFor(job, answer))
    : Channel.unwrap(untilHalted(job, answer));
};
