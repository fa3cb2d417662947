import { Channel, Chunk, Effect, Stream } from "effect";
import { type GatewayError, isOverflow } from "../domain/errors.ts";
import type { Listing } from "../domain/mcp/server.ts";
import type { ImageBudget } from "../services/images/image_budget.ts";
import type { McpClients } from "../services/mcp/mcp_clients.ts";
import type { MediaSpool } from "../services/spool/media_spool.ts";
import { type Gauge, Upstream } from "../services/upstream/upstream.ts";
import { approvedCalls } from "./approved.ts";
import { type Body, callModel } from "./call_model.ts";
import { carryOut, planFor } from "./context/fit.ts";
import { outputWithin, promptOf, scaled } from "./context/room.ts";
import type { CompactedEvent, InterceptedEvent, LoopEvent } from "./events.ts";
import type { Job } from "./job.ts";
import { refreshListings, withListings } from "./listings.ts";
import { firstState, modelRequestOf, planRound, type Round, type RoundState } from "./round.ts";
import { UNDERWAY, untilHalted, whileWaiting } from "./waiting.ts";
import { watched } from "./watch_round.ts";

type Services = Upstream | McpClients | ImageBudget | MediaSpool;
type Events<R> = Stream.Stream<LoopEvent, GatewayError, R | Services>;
type Rounds<R> = Channel.Channel<
  Chunk.Chunk<LoopEvent>,
  unknown,
  GatewayError,
  unknown,
  unknown,
  unknown,
  R | Services
>;
type Sorted = Stream.Stream<InterceptedEvent, GatewayError>;
type Listings = ReadonlyArray<Listing>;

/** The stages of a round, in two halves, since approved calls enter at the second. */
export interface Stages<R> {
  readonly fromModel: (round: Round, body: Body) => Sorted;
  readonly fromCalls: (
    round: Round,
    sorted: Sorted,
  ) => Stream.Stream<CompactedEvent, GatewayError, R>;
}

/** What the server's refusals of prompts that were too long have shown. */
interface Refusals {
  readonly gauge?: Gauge;
  /** Of the present round's. */
  readonly count: number;
}

const MOST_REFUSALS = 6;
const COMPLETED = Chunk.of<LoopEvent>({ _tag: "Finish", outcome: { _tag: "Completed" } });

/**
 * Lists the tools, then runs `stages` on one model call after another until they say `Finish`. Each
 * step follows the last on the channel's done value. Recursing inside `Stream.flatMap` would put
 * every later delta through one more layer for each round.
 */
export const loop = <R>(job: Job, { fromModel, fromCalls }: Stages<R>): Events<R> => {
  const begin = (state: RoundState, listings: Listings, refusals: Refusals): Rounds<R> =>
    Channel.unwrap(Effect.gen(function* () {
      const round = yield* planRound(job, state, listings);
      if (state.roundsDone === 0 && job.approved.length > 0) {
        const events = fromCalls(round, approvedCalls(job, listings));
        return Channel.flatMap(
          watched(events, false),
          ({ next }) => goOn(next, listings, refusals),
        );
      }
      const gauge = refusals.gauge ?? (yield* (yield* Upstream).gauge(job.route));
      const plan = yield* planFor(round, { gauge, sure: refusals.count > 0 });
      if (plan === undefined) return ask(round, gauge, listings, refusals);

      let { context } = state;
      const shrinking = whileWaiting(job, carryOut(round, plan, gauge), (fitted) => {
        context = fitted.context;
        return Stream.succeed(fitted.event);
      });
      return Channel.flatMap(
        Stream.toChannel(shrinking),
        (): Rounds<R> =>
          job.onlyCompacts
            ? Channel.write(COMPLETED)
            : ask({ ...round, state: { ...state, context } }, gauge, listings, refusals),
      );
    }));

  const ask = (fitted: Round, gauge: Gauge, listings: Listings, refusals: Refusals): Rounds<R> => {
    const { state } = fitted;
    const prompt = promptOf(modelRequestOf(fitted));
    const outputLimit = fitted.outputLimit && outputWithin(fitted.outputLimit, prompt, gauge);
    const round = { ...fitted, outputLimit };
    const call = callModel(job, modelRequestOf(round), state.roundsDone > 0).pipe(
      Effect.map((body): Events<R> =>
        Stream.concat(UNDERWAY, fromCalls(round, fromModel(round, body)))
      ),
      Effect.catchIf(
        isOverflow,
        (error) =>
          Effect.succeed<Events<R>>(
            Stream.succeed({ _tag: "Finish", outcome: { _tag: "Failed", error } }),
          ),
      ),
    );
    const context = { size: scaled(prompt, gauge), window: gauge.window };
    const events = Stream.concat(
      Stream.succeed<LoopEvent>({ _tag: "Calling", context }),
      state.roundsDone === 0
        ? whileWaiting(job, call, (events) => events)
        : Stream.unwrap(untilHalted(job, call)),
    );
    return Channel.flatMap(
      watched(events, refusals.count < MOST_REFUSALS),
      (seen) =>
        Channel.unwrap(Effect.gen(function* () {
          const upstream = yield* Upstream;
          if (seen.overflow) {
            const gauge = yield* upstream.overflowed(job.route, prompt, outputLimit, seen.overflow);
            return begin(state, listings, { gauge, count: refusals.count + 1 });
          }
          if (seen.usage) yield* upstream.measured(job.route, prompt, seen.usage.input);
          return goOn(seen.next, listings, refusals);
        })),
    );
  };

  const goOn = (next: RoundState | undefined, listings: Listings, { gauge }: Refusals): Rounds<R> =>
    next === undefined ? Channel.void : Channel.unwrap(Effect.map(
      untilHalted(job, refreshListings(listings)),
      (fresh) => begin(next, fresh, { gauge, count: 0 }),
    ));

  const run = (listings: Listings) =>
    Stream.fromChannel(begin(firstState(job), listings, { count: 0 }));
  return job.onlyCompacts && job.approved.length === 0 ? run([]) : withListings(job, run);
};
