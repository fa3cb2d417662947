import { Cause, Channel, type Chunk, Clock, Effect, Exit, Fiber, FiberId, Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { awaitWithin } from "../../services/fibers.ts";
import type { LoopEvent } from "../events.ts";
import { write } from "../fusion.ts";
import type { Job } from "../job.ts";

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

/** It gives its exit and never fails, or Effect would log the error, which may quote a user. */
type Forked<A, E> = Fiber.RuntimeFiber<Exit.Exit<A, E | GatewayError>>;

/** Only for an uninterruptible region, whose end must see to it that the fiber is stopped. */
const forkUntilHalted = <A, E, R>(
  { halt }: Job,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<Forked<A, E>, never, R> =>
  Effect.interruptible(effect).pipe(
    Effect.matchCause({
      onSuccess: Exit.succeed,
      onFailure: (cause) =>
        Exit.failCause<E | GatewayError>(
          halt.error && Cause.isInterrupted(cause) ? Cause.fail(halt.error) : cause,
        ),
    }),
    Effect.forkDaemon,
    Effect.map((fiber) => {
      fiber.addObserver(halt.onStop(() => fiber.unsafeInterruptAsFork(FiberId.none)));
      return fiber;
    }),
  );

/** Runs `effect` beside the caller, until it ends, or the job is halted or closed. */
export const forkFor = <A, E, R>(
  job: Job,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<Forked<A, E>, never, R> =>
  forkUntilHalted(job, effect).pipe(
    Effect.tap((fiber) => Scope.addFinalizer(job.scope, stop(fiber))),
    Effect.uninterruptible,
  );

/** Interrupts `effect` if the job is halted, and then fails with the reason. */
export const untilHalted = <A, E, R>(
  job: Job,
  effect: Effect.Effect<A, E, R>,
): Effect.Effect<A, E | GatewayError, R> =>
  Effect.flatMap(
    Effect.acquireUseRelease(forkUntilHalted(job, effect), Fiber.await, stop),
    Exit.flatten,
  );

export const stop = (fiber: Fiber.RuntimeFiber<unknown, unknown>): Effect.Effect<unknown> =>
  Effect.suspend(() => fiber.unsafePoll() ? Effect.void : Fiber.interrupt(fiber));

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
