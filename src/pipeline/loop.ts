import { Channel, Chunk, Deferred, Effect, ExecutionStrategy, Option, Scope, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { Listing } from "../domain/mcp/server.ts";
import { contextTokens, toolTokens } from "../domain/tokens.ts";
import { ImageBudget } from "../services/images/image_budget.ts";
import type { McpClients } from "../services/mcp/mcp_clients.ts";
import { Upstream } from "../services/upstream/upstream.ts";
import { approvedCalls } from "./approved.ts";
import { fitImages } from "./compact/fit_images.ts";
import type { CompactedEvent, InterceptedEvent, LoopEvent } from "./events.ts";
import type { Job } from "./job.ts";
import { refreshListings, withListings } from "./listings.ts";
import { firstState, modelRequestOf, planRound, type Round, type RoundState } from "./round.ts";
import { UNDERWAY, untilHalted, whileWaiting } from "./waiting.ts";

type Body = Stream.Stream<Uint8Array, GatewayError>;

type Services = Upstream | McpClients | ImageBudget;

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

/** The stages of a round, in two halves, since approved calls enter at the second. */
export interface Stages<R> {
  readonly fromModel: (round: Round, body: Body) => Sorted;
  readonly fromCalls: (
    round: Round,
    sorted: Sorted,
  ) => Stream.Stream<CompactedEvent, GatewayError, R>;
}

/** Lists the tools, then runs `stages` on one model call after another until they say `Finish`. */
export const loop = <R>(job: Job, { fromModel, fromCalls }: Stages<R>): Events<R> => {
  const runRound = (round: Round, listings: ReadonlyArray<Listing>): Events<R> => {
    const isFirst = round.state.roundsDone === 0;
    if (isFirst && job.approved.length > 0) return fromCalls(round, approvedCalls(job, listings));
    const stages = (body: Body) => fromCalls(round, fromModel(round, body));
    const request = modelRequestOf(round);
    const size = contextTokens(request.context) + toolTokens(request);
    return Stream.concat(
      Stream.succeed(
        { _tag: "Calling", context: { size, window: job.route.contextWindow } } as const,
      ),
      isFirst
        ? whileWaiting(job, callModel(round), (body) => Stream.concat(UNDERWAY, stages(body)))
        : Stream.unwrap(Effect.map(untilHalted(job, callModel(round)), stages)),
    );
  };

  // Each round follows the last on the channel's done value. Recursing inside `Stream.flatMap`
  // would put every later delta through one more layer for each round.
  const from = (state: RoundState, listings: ReadonlyArray<Listing>): Rounds<R> =>
    Channel.unwrap(
      Effect.map(planRound(job, state, listings), (round) =>
        Channel.flatMap(withNextState(runRound(round, listings)), (next) =>
          next === undefined ? Channel.void : Channel.unwrap(Effect.map(
            untilHalted(job, refreshListings(listings)),
            (fresh) =>
              from(next, fresh),
          )))),
    );

  return withListings(job, (listings) => Stream.fromChannel(from(firstState(job), listings)));
};

/** A round as a channel that is done with the next round's state, if there is to be one. */
const withNextState = <R>(round: Events<R>) =>
  Channel.suspend(() => {
    let next: RoundState | undefined;
    return Stream.toChannel(round).pipe(
      Channel.mapOut((events) => {
        const last = Option.getOrUndefined(Chunk.last(events));
        if (last?._tag === "Next") next = last.state;
        return events;
      }),
      Channel.map(() => next),
    );
  });

/** Starts a model call that lasts until its body has been read, not until the tools have run. */
const callModel = Effect.fnUntraced(function* (round: Round) {
  const { job, state } = round;
  const upstream = yield* Upstream;
  const images = yield* ImageBudget;
  const scope = yield* Scope.fork(job.scope, ExecutionStrategy.sequential);
  const body = yield* upstream.call(job.route, modelRequestOf(round), {
    halt: Deferred.await(job.halt),
    patient: state.roundsDone > 0,
    fitImages: (context, limits) =>
      Effect.provideService(fitImages(context, limits), ImageBudget, images),
  }).pipe(Scope.extend(scope));
  return Stream.ensuringWith(body, (exit) => Scope.close(scope, exit));
});
