import { Effect, Fiber } from "effect";
import type { GatewayCall } from "../events.ts";

type Running<E> = Array<Fiber.Fiber<void, E>>;

/** The calls on one server that a new call may have to wait for. */
interface CallQueue<E> {
  readonly write: Running<E>;
  readonly readsSince: Running<E>;
}

/**
 * Calls run concurrently, except on one server: there a call that may write waits for those before
 * it and holds back those after it, since the model means "click, then look".
 */
export const runInOrder = Effect.fnUntraced(function* <E, R>(
  calls: ReadonlyArray<GatewayCall>,
  run: (call: GatewayCall) => Effect.Effect<void, E, R>,
): Effect.fn.Return<void, E, R> {
  if (calls.length === 1) return yield* Effect.forEach(calls, run, { discard: true });
  const lanes = new Map<string | undefined, CallQueue<E>>();
  const all: Running<E> = [];
  for (const call of calls) {
    const { server } = call.tool;
    const key = server?.binding.poolKey;
    const lane = lanes.get(key) ?? { write: [], readsSince: [] };
    // The gateway's own reads take turns too, since each holds a whole text in memory.
    const writes = server === undefined || !(server.listed.readOnly || server.binding.parallel);
    const before = writes ? [...lane.write, ...lane.readsSince] : lane.write;
    const fiber = yield* Effect.fork(Effect.zipRight(joinEach(before), run(call)));
    if (!writes) lane.readsSince.push(fiber);
    lanes.set(key, writes ? { write: [fiber], readsSince: [] } : lane);
    all.push(fiber);
  }
  yield* joinEach(all);
});

/** `Fiber.joinAll` forks workers of its own, and hangs if it is interrupted before they start. */
const joinEach = <E>(fibers: Running<E>) => Effect.forEach(fibers, Fiber.join, { discard: true });
