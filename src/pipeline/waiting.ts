import { Clock, Deferred, Effect, Fiber, Option, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { LoopEvent } from "./events.ts";
import type { Job } from "./job.ts";

/** How long a client waits for the first event, in the hope that a refusal comes first. */
const HOLD_MILLIS = 2000;

export const UNDERWAY: Stream.Stream<LoopEvent> = Stream.succeed({ _tag: "Underway" });

/**
 * Waits for `effect` and goes on with `next`, saying `Underway` meanwhile if the hold runs out.
 * Doing that here keeps the timer off the stream of deltas.
 */
export const whileWaiting = <A, R, R2>(
  job: Job,
  effect: Effect.Effect<A, GatewayError, R>,
  next: (value: A) => Stream.Stream<LoopEvent, GatewayError, R2>,
): Stream.Stream<LoopEvent, GatewayError, R | R2> =>
  Stream.unwrap(Effect.gen(function* () {
    const fiber = yield* untilHalted(job, effect).pipe(
      Effect.interruptible,
      Effect.forkIn(job.scope),
    );
    const left = job.createdAt + HOLD_MILLIS - (yield* Clock.currentTimeMillis);
    const early = yield* Effect.timeoutOption(Fiber.await(fiber), Math.max(left, 0));
    const rest = Stream.unwrap(Effect.map(Fiber.join(fiber), next));
    return Option.isSome(early) ? rest : Stream.concat(UNDERWAY, rest);
  }));

export const untilHalted = <A, E, R>(
  job: Job,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<A, E | GatewayError, R> => Effect.raceFirst(effect, Deferred.await(job.halt));
