import { Effect, Fiber, FiberSet, type Scope } from "effect";
import { RequestError } from "../../../../domain/errors.ts";

/** A message's `stream_id`. Messages without one share a lane. */
export type Lane = string | undefined;

export const MAX_LANES = 32;
const MAX_TASKS = 128;

/** Runs the tasks of one lane in order, and different lanes at once. */
interface Lanes {
  readonly add: <R>(
    lane: Lane,
    task: Effect.Effect<void, never, R>,
  ) => Effect.Effect<void, RequestError, R>;
  /** Completes once no task is left. */
  readonly idle: Effect.Effect<void>;
}

/** Closing the scope interrupts every task. */
export const makeLanes: Effect.Effect<Lanes, never, Scope.Scope> = Effect.map(
  FiberSet.make(),
  (tasks): Lanes => {
    const lastTasks = new Map<Lane, Fiber.RuntimeFiber<void>>();
    return {
      add: Effect.fnUntraced(function* (lane, task) {
        const previous = lastTasks.get(lane);
        if (!previous && lastTasks.size >= MAX_LANES) return yield* TOO_MANY_LANES;
        if ((yield* FiberSet.size(tasks)) >= MAX_TASKS) return yield* TOO_MANY_TASKS;
        const queued = previous ? Effect.zipRight(Fiber.await(previous), task) : task;
        const fiber = yield* FiberSet.run(tasks, queued);
        lastTasks.set(lane, fiber);
        fiber.addObserver(() => lastTasks.get(lane) === fiber && lastTasks.delete(lane));
      }),
      idle: FiberSet.awaitEmpty(tasks),
    };
  },
);

const TOO_MANY_LANES = new RequestError({
  code: "websocket_stream_limit_reached",
  param: "stream_id",
  message: `This socket has ${MAX_LANES} streams at work, its limit. Use one of them, or wait.`,
});

const TOO_MANY_TASKS = new RequestError({
  status: 429,
  code: "rate_limit_exceeded",
  message: `This socket has ${MAX_TASKS} responses running or waiting, its limit.`,
  retryAfter: "1",
});
