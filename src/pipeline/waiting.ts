import { Channel, type Chunk, Clock, Deferred, Effect, Fiber, Option, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { LoopEvent } from "./events.ts";
import type { Job } from "./job.ts";

/** How long a client waits for the first event, in the hope that a refusal comes first. */
const HOLD_MILLIS = 2000;

/** A stretch of a response's events, which is done with what the next stretch needs. */
export type Phase<A, R = never> = Channel.Channel<
  Chunk.Chunk<LoopEvent>,
  unknown,
  GatewayError,
  unknown,
  A,
  unknown,
  R
>;

export const UNDERWAY: Stream.Stream<LoopEvent> = Stream.succeed({ _tag: "Underway" });

/**
 * Waits for `effect`, saying `Underway` meanwhile if the hold runs out. Doing that here keeps the
 * timer off the stream of deltas.
 */
export const waitFor = <A, R>(job: Job, effect: Effect.Effect<A, GatewayError, R>): Phase<A, R> =>
  Channel.unwrap(Effect.gen(function* () {
    const fiber = yield* untilHalted(job, effect).pipe(
      Effect.interruptible,
      Effect.forkIn(job.scope),
    );
    const left = job.createdAt + HOLD_MILLIS - (yield* Clock.currentTimeMillis);
    const early = yield* Effect.timeoutOption(Fiber.await(fiber), Math.max(left, 0));
    const value = Channel.fromEffect(Fiber.join(fiber));
    return Option.isSome(early) ? value : Channel.zipRight(Stream.toChannel(UNDERWAY), value);
  }));

export const whileWaiting = <A, R, R2>(
  job: Job,
  effect: Effect.Effect<A, GatewayError, R>,
  next: (value: A) => Stream.Stream<LoopEvent, GatewayError, R2>,
): Stream.Stream<LoopEvent, GatewayError, R | R2> =>
  Stream.fromChannel(
    Channel.flatMap(waitFor(job, effect), (value) => Stream.toChannel(next(value))),
  );

export const untilHalted = <A, E, R>(
  job: Job,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<A, E | GatewayError, R> => Effect.raceFirst(effect, Deferred.await(job.halt));
