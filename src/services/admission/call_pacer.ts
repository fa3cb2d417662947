// Tools can return results faster than they are stored or a client reads them. Once those fill
// `limits.inFlight`, later results must wait for room, and may be dropped. So later calls wait.
import { Effect, Option, Scope } from "effect";
import { stringifyJson } from "../../domain/json.ts";
import { sizeInMemory, sizeOnceParsed } from "../../domain/json_text.ts";
import type { ToolResult } from "../../domain/tools/result.ts";
import { InFlight, scopedReservation, SMALL_MESSAGE } from "./in_flight.ts";

const MAX_CONCURRENT_CALLS = 64;

/** The part of `limits.inFlight` that results may take before the next call waits. */
const BACKLOG_SHARE = 1 / 8;

/** An `afterExecute` stage may keep results until it has them all, so the wait has to end. */
const MAX_STALL = "10 seconds";

/** Paces the calls of one round. */
export interface CallPacer {
  /** Runs a call once few enough others are running, and few enough results are in memory. */
  readonly pace: <A, E, R>(call: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>;
  /** Counts a large result in `limits.inFlight` until it is released, or the response ends. */
  readonly count: (result: ToolResult) => Effect.Effect<{ readonly release?: () => void }>;
}

export const makeCallPacer = Effect.fnUntraced(function* (
  responseScope: Scope.Scope,
): Effect.fn.Return<CallPacer> {
  const permits = yield* Effect.makeSemaphore(MAX_CONCURRENT_CALLS);
  const hasRoom = yield* Effect.makeLatch(true);
  let maxBacklog = (yield* InFlight).limit * BACKLOG_SHARE;
  let backlog = 0;
  let releases = 0;

  const addToBacklog = (size: number) => {
    backlog += size;
    if (backlog > maxBacklog) hasRoom.unsafeClose();
    else hasRoom.unsafeOpen();
  };

  const awaitRoom = Effect.gen(function* () {
    while (backlog > maxBacklog) {
      const before = releases;
      const opened = yield* Effect.timeoutOption(hasRoom.await, MAX_STALL);
      if (Option.isNone(opened) && releases === before) {
        maxBacklog = Infinity;
        yield* hasRoom.open;
      }
    }
  });

  return {
    pace: (call) => permits.withPermits(1)(Effect.zipRight(awaitRoom, call)),
    count: Effect.fnUntraced(function* (result) {
      const size = sizeOfResult(result);
      if (size <= SMALL_MESSAGE) return {};
      const reservation = yield* Scope.extend(scopedReservation, responseScope);
      // It is already in memory, so it cannot be refused. Counting it holds back other work.
      reservation.forceReserve(size);
      addToBacklog(size);
      const release = () => {
        reservation.release();
        releases++;
        addToBacklog(-size);
      };
      return { release };
    }),
  };
});

const sizeOfResult = ({ blocks, structured }: ToolResult): number => {
  let size = structured === undefined ? 0 : sizeOnceParsed(stringifyJson(structured));
  for (const block of blocks) {
    if (block._tag === "Text") size += sizeInMemory(block.text);
    else if (block._tag === "Blob") size += block.base64.length;
  }
  return size;
};
