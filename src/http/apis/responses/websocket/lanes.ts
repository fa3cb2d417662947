import { Effect, Fiber, FiberSet, Schema } from "effect";
import { RequestError } from "../../../../domain/errors.ts";
import { asObject } from "../../../../domain/json.ts";

/** A message's `stream_id`. Messages without one share a lane. */
export type Lane = string | undefined;

export const StreamId = Schema.String.pipe(
  Schema.length({ min: 1, max: 256 }, { description: "a text of 1 to 256 characters" }),
);

/** The lane to answer a message on, even if the rest of the message is invalid. */
export const laneOf = (message: unknown): Lane => {
  const { stream_id } = asObject(message);
  return Schema.is(StreamId)(stream_id) ? stream_id : undefined;
};

export const MAX_LANES = 32;
const MAX_TASKS = 128;

/** Runs the tasks of one lane in order, and different lanes at once, until the scope closes. */
export const makeLanes = Effect.map(FiberSet.make(), (tasks) => {
  const lastTasks = new Map<Lane, Fiber.RuntimeFiber<void>>();
  return {
    add: Effect.fnUntraced(function* <R>(lane: Lane, task: Effect.Effect<void, never, R>) {
      const previous = lastTasks.get(lane);
      if (!previous && lastTasks.size >= MAX_LANES) return yield* TOO_MANY_LANES;
      if ((yield* FiberSet.size(tasks)) >= MAX_TASKS) return yield* TOO_MANY_TASKS;
      const queued = previous ? Effect.zipRight(Fiber.await(previous), task) : task;
      const fiber = yield* FiberSet.run(tasks, queued);
      lastTasks.set(lane, fiber);
      fiber.addObserver(() => lastTasks.get(lane) === fiber && lastTasks.delete(lane));
    }),
    /** Completes once no task is left. */
    idle: FiberSet.awaitEmpty(tasks),
  };
});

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
