// A response's first events are held back for a moment, so that an upstream's refusal can still be
// sent as an HTTP status.
import { Channel, Clock, Effect, Fiber } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { awaitWithin } from "../../services/fibers.ts";
import type { LoopEvent } from "../events.ts";
import { type Output, write } from "../fusion.ts";
import { forkFor, type Job } from "../job.ts";

const HOLD_MILLIS = 2000;

/** One part of the loop. It writes events, and its done value is what the next part needs. */
export type Phase<A, R = never> = Output<LoopEvent, GatewayError, R, A>;

export const UNDERWAY: ReadonlyArray<LoopEvent> = [{ _tag: "Underway" }];

/**
 * Waits for `effect`, and writes `Underway` if the hold runs out first. Timing it here keeps the
 * timer off the stream of deltas.
 */
export const waitFor = <A, R>(job: Job, effect: Effect.Effect<A, GatewayError, R>): Phase<A, R> =>
  Channel.unwrap(startWaiting(job, effect));

const startWaiting = Effect.fnUntraced(
  function* <A, R>(job: Job, effect: Effect.Effect<A, GatewayError, R>) {
    const fiber = yield* forkFor(job, effect);
    const now = yield* Clock.currentTimeMillis;
    const exit = yield* awaitWithin(fiber, Math.max(job.createdAt + HOLD_MILLIS - now, 0));
    const result = Effect.flatten(exit ?? Fiber.join(fiber));
    return Channel.zipRight(write(exit ? [] : UNDERWAY), Channel.fromEffect(result));
  },
);
