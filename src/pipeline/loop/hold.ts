import { Channel, type Chunk, Clock, Effect, Fiber } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { awaitWithin } from "../../services/fibers.ts";
import type { LoopEvent } from "../events.ts";
import { write } from "../fusion.ts";
import { forkFor, type Job } from "../job.ts";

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

export const UNDERWAY: ReadonlyArray<LoopEvent> = [{ _tag: "Underway" }];

/**
 * Waits for `effect`, saying `Underway` meanwhile if the hold runs out. Doing that here keeps the
 * timer off the stream of deltas.
 */
export const waitFor = <A, R>(job: Job, effect: Effect.Effect<A, GatewayError, R>): Phase<A, R> =>
  forkFor(job, effect).pipe(
    Effect.zip(Clock.currentTimeMillis),
    Effect.flatMap(([fiber, now]) =>
      Effect.map(
        awaitWithin(fiber, Math.max(job.createdAt + HOLD_MILLIS - now, 0)),
        (early) =>
          Channel.zipRight(
            write(early ? [] : UNDERWAY),
            Channel.fromEffect(Effect.flatten(early ?? Fiber.join(fiber))),
          ),
      )
    ),
    Channel.unwrap,
  );
